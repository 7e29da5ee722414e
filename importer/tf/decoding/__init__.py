"""Moves the inputs of a serving signature past the parsing of tf.Examples and the decoding of images."""
