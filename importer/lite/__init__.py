"""TensorFlow Lite to IR."""
