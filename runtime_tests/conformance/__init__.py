"""The operator tests that the `onnx` package generates, on ordinary tensors."""
