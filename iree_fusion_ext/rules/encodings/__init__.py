"""`hoist-encodings`: encodings move up to the narrowest data, and then out of their dispatch."""

from iree_fusion_ext.rules.encodings import bubble, hoist, sink

__all__ = ["bubble", "hoist", "sink"]
