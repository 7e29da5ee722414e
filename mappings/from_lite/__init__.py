"""TensorFlow Lite's ops as IR, one mapper each."""
