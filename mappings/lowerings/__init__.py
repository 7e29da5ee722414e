"""Restatements in IR ops that TensorFlow and TensorFlow Lite share, as their kernels have the same conventions."""
