"""For CPUs and for GPUs: which ops a kernel may hold, and how its typed loops are printed as MLIR."""
