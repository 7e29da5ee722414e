"""TensorFlow as the tests use it: quiet, and with the CPU kernels for channels-first layouts."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

__all__ = ["gen_xla_ops", "tf"]
