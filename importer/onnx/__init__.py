"""ONNX models to IR."""
