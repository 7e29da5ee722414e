"""TensorFlow models to IR, without TensorFlow."""
