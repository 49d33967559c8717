"""The functions of f64 as scalar graphs, within a few units in the last place.

They need only arithmetic, `floor`, `sqrt` and 64-bit integers. A device may or may not fuse a product into a sum, so
extra precision comes from products of short numbers, which are exact either way.
"""
