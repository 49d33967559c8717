"""Random single ONNX operators are checked against ONNX Runtime. `python -m` on this package runs them."""
