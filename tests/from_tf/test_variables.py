"""Each graph assigns its variable first, so that no state lasts."""

import numpy as np

from harness.differential import case
from harness.draw import INDICES
from harness.tensorflow import tf

DTYPES = ("float32", "float32", "float64", "int32", "int64")
KINDS = ("Update", "Add", "Sub", "Min", "Max")


def on_variable(draw, shape, dtype, use):
    """The variable after `use(handle)`, and what that gives."""
    value = draw.tensor(shape, dtype)
    if "Resource" in draw.op or draw.op.endswith("Op") or draw.op == "VariableShape":
        handle = tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, shared_name="v")
        with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=value)]):
            result = use(handle)
        with tf.control_dependencies([result]):
            return [tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype), *[result] * tf.is_tensor(result)]
    make = draw.choice([tf.raw_ops.VariableV2, tf.raw_ops.Variable])
    handle = tf.raw_ops.Assign(ref=make(shape=shape, dtype=dtype), value=value)
    result = use(handle)
    with tf.control_dependencies([result]):
        return [tf.identity(handle), result]


@case("AssignAddVariableOp", "AssignSubVariableOp", "AssignVariableOp", also=("VarHandleOp", "ReadVariableOp"))
def test_update_resource(draw):
    shape, dtype = draw.shape(), draw.choice(DTYPES)
    return on_variable(draw, shape, dtype, lambda v: draw.call(v, draw.tensor(shape, dtype)))


@case("AssignAdd", "AssignSub", "Assign", also=("Variable", "VariableV2"))
def test_update_reference(draw):
    shape, dtype = draw.shape(), draw.choice(DTYPES)
    return on_variable(draw, shape, dtype, lambda v: draw.call(v, draw.tensor(shape, dtype)))


@case("VarIsInitializedOp", "IsVariableInitialized", "VariableShape", "RefIdentity")
def test_questions(draw):
    return on_variable(draw, draw.shape(empty=False), "float32", draw.call)


@case("CountUpTo", "ResourceCountUpTo")
def test_count(draw):
    dtype = draw.choice(INDICES)
    return on_variable(draw, [], dtype, lambda v: draw.call(v, 100, *[dtype] * ("Resource" in draw.op)))


@case("TemporaryVariable", also=("DestroyTemporaryVariable",))
def test_temporary(draw):
    shape = draw.shape()
    ref = tf.raw_ops.Assign(ref=draw.call(shape, "float32", var_name="t"), value=draw.tensor(shape))
    return tf.raw_ops.DestroyTemporaryVariable(
        ref=tf.raw_ops.AssignAdd(ref=ref, value=draw.tensor(shape)), var_name="t"
    )


@case("ResourceGather")
def test_gather(draw):
    shape = draw.shape((1, 4), empty=False)
    batch = draw.integer(0, len(shape) - 1)
    indices = draw.tensor(shape[:batch] + draw.shape((0, 2)), draw.choice(INDICES), low=0, high=shape[batch] - 1)
    return on_variable(draw, shape, "float32", lambda v: draw.call(v, indices, "float32", batch_dims=batch))


def index_tuples(draw, shape):
    """Distinct, since the order of repeated updates is not defined."""
    depth = draw.integer(1, len(shape))
    rows = draw.rng.permutation(list(np.ndindex(*shape[:depth])))[: draw.integer(0, 3)]
    return draw.input(rows.astype(draw.choice(INDICES)), static=[-1]), [len(rows), *shape[depth:]]


@case("ResourceGatherNd")
def test_gather_nd(draw):
    shape = draw.shape((1, 3), empty=False)
    return on_variable(draw, shape, "float32", lambda v: draw.call(v, index_tuples(draw, shape)[0], "float32"))


@case(*(f"{prefix}ScatterNd{kind}" for prefix in ("", "Resource") for kind in KINDS))
def test_scatter_nd(draw):
    shape, dtype = draw.shape((1, 3), empty=False), draw.choice(DTYPES)
    indices, updates = index_tuples(draw, shape)
    return on_variable(draw, shape, dtype, lambda v: draw.call(v, indices, draw.tensor(updates, dtype)))


@case(*(f"{prefix}Scatter{kind}" for prefix in ("", "Resource") for kind in (*KINDS, "Mul", "Div")))
def test_scatter_rows(draw):
    shape, dtype, rows = draw.shape((1, 3), empty=False), draw.choice(DTYPES), draw.shape((0, 2), high=3)
    indices = draw.tensor(rows, draw.choice(INDICES), low=0, high=shape[0] - 1)
    updates = draw.tensor([] if draw.flag(0.2) else rows + shape[1:], dtype, low=1, high=3)
    return on_variable(draw, shape, dtype, lambda v: draw.call(v, indices, updates))


@case("StridedSliceAssign", "ResourceStridedSliceAssign")
def test_assign_slice(draw):
    shape, step = draw.shape((2, 3), low=2, empty=False), draw.choice([1, 2, -1])
    value = draw.tensor(np.empty(shape)[1::step, -1].shape)
    masks = {"end_mask": 1, "shrink_axis_mask": 2}
    return on_variable(draw, shape, "float32", lambda v: draw.call(v, [1, -1], [0, 0], [step, 1], value, **masks))
