"""IR ops as the builtin ops of TensorFlow Lite."""
