"""Rules, the driver that applies them, its log, and the bridge to transform scripts."""
