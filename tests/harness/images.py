"""What the differential cases of convolutions, pools and image ops share."""

from harness.tensorflow import tf


def arranged(data_format, batch, spatial, channels):
    """One entry for each axis, in the order of `data_format`."""
    return [batch, channels, *spatial] if data_format[1] == "C" else [batch, *spatial, channels]


def as_old_graph():
    """Let the graph under construction use ops that TensorFlow has since retired."""
    versions = tf.compat.v1.GraphDef(versions={"producer": 8})
    tf.compat.v1.import_graph_def(versions)


def add_internal_op(op, inputs, **attrs):
    """An op that `tf.raw_ops` leaves out."""
    from tensorflow.python.framework import op_def_library, op_def_registry

    definition = op_def_registry.get(op)
    names = [argument.name for argument in definition.input_arg]
    counts = {argument.number_attr for argument in definition.input_arg}
    defaulted = {attr.name for attr in definition.attr if attr.HasField("default_value")}
    attrs = dict.fromkeys(defaulted - counts) | attrs
    return op_def_library.apply_op(op, name="internal", **dict(zip(names, inputs, strict=True)), **attrs)
