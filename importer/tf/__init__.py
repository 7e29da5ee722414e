"""TensorFlow models to IR."""
