"""What an ONNX model needs before IREE's importer takes it. Every module here needs the extra `onnx`."""
