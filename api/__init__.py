"""Convert TensorFlow and ONNX models, and prove each conversion numerically."""
