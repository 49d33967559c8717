"""The instructions for each kind of device."""
