"""One description of a device: its features, limits and costs, and hints for the sizes that it will see."""
