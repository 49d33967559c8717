"""`fuse-horizontal`: contractions that share an operand become one, and so do their epilogues."""

from iree_fusion_ext.rules.horizontal import epilogues, several_results, siblings

__all__ = ["epilogues", "several_results", "siblings"]
