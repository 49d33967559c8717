"""Reads an ONNX model straight into linalg. Every module here needs the extra `onnx`."""
