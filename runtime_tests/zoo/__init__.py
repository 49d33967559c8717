"""Many architectures as ONNX files, compared with ONNX Runtime: `python -m runtime_tests.zoo`."""
