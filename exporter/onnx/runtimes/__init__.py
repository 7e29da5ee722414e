"""What each runtime that an ONNX file can be written for takes of the standard."""
