"""`fuse-horizontal`: contractions that share an operand become one, and so do their epilogues."""

from iree_fusion_ext.rules.horizontal import epilogues, siblings

__all__ = ["epilogues", "siblings"]
