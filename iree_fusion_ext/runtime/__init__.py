"""Devices, loading, arrays and timing. Nothing here needs the compiler."""
