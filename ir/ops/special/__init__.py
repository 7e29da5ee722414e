"""Special functions, which ONNX lacks."""
