"""What each kind of device takes, and printers from typed loops to MLIR for it."""
