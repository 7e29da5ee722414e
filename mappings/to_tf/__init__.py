"""IR ops as TensorFlow ops."""
