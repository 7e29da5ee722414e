"""TensorFlow ops as IR. Every module here is loaded on first use."""
