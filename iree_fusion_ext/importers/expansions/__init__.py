"""Operators in terms of simpler ones, a file for each family. Importing the package registers them."""

from iree_fusion_ext.importers.expansions import (
    activations,
    attention,
    blocks,
    grids,
    grouped_attention,
    loops,
    mistaken,
    norms,
    quantized,
    recurrent,
    resampling,
    rotary,
    spatial,
    standard,
    unsigned,
)

__all__ = [
    "activations",
    "attention",
    "blocks",
    "grids",
    "grouped_attention",
    "loops",
    "mistaken",
    "norms",
    "quantized",
    "recurrent",
    "resampling",
    "rotary",
    "spatial",
    "standard",
    "unsigned",
]
