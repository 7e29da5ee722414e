"""Pools, and other ops on images that TensorFlow has a kernel for."""

from graphferry.mappings.lowerings.images import image_lowerings
from graphferry.mappings.to_tf.native import native
from graphferry.mappings.to_tf.registry import lowering

for _op, _function in image_lowerings(native).items():
    lowering(_op)(_function)
