"""Builds control flow in either of TensorFlow's two forms."""

from contextlib import contextmanager

from harness.tensorflow import tf


@contextmanager
def tf1_control_flow(is_on=True):
    """Switch, Merge and TensorArrayV3 rather than If, While and TensorList."""
    if is_on:
        tf.compat.v1.disable_control_flow_v2()
    try:
        yield
    finally:
        tf.compat.v1.enable_control_flow_v2()


def in_both_forms(build):
    """Draw the TF1 form for a case whose op is one of TF1's."""

    def in_its_form(draw):
        with tf1_control_flow(draw.op.endswith("V3") or draw.op in ("Switch", "Enter")):
            return build(draw)

    in_its_form.__name__ = build.__name__
    return in_its_form


def local_variable(value):
    """A variable that the graph sets itself, and the op that does so."""
    handle = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name="local")
    return handle, tf.raw_ops.AssignVariableOp(resource=handle, value=value)
