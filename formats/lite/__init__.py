"""TensorFlow Lite's flatbuffers, read and written without LiteRT or TensorFlow."""
