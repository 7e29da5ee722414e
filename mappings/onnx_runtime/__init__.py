"""The ops that ONNX Runtime adds to ONNX, in terms of standard ones."""
