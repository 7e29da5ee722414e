"""IR to TensorFlow's files."""
