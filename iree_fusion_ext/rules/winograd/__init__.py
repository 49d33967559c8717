"""`winograd`: 3x3 convolutions with fewer multiplications, as plain linalg.

F(m, 3) computes an m x m tile of the result from an (m + 2) x (m + 2) tile of the image, with one product for each
element of the latter. Lavin and Gray describe it in "Fast Algorithms for Convolutional Neural Networks".
"""

from iree_fusion_ext.rules.winograd.rule import nanoseconds_saved

__all__ = ["nanoseconds_saved"]
