"""Tiled and vectorized loop nests for CPUs, where IREE's own schedules leave most of the machine idle.

A group of ops (`group`) becomes a kernel over flat buffers (`flatten`), is scheduled (`schedule`, `packing`), written
in the vector dialect (`loops`, `tile`) and called from the model (`dispatch`). IREE compiles it from there.
"""
