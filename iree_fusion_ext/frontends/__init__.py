"""The ways into linalg for models that are not MLIR yet."""
