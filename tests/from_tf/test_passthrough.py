from harness.differential import case
from harness.draw import ANY, FLOATS
from harness.tensorflow import tf


@case(
    "Identity",
    "Snapshot",
    "DeepCopy",
    "GuaranteeConst",
    "StopGradient",
    "PreventGradient",
    "DebugGradientIdentity",
    "DebugIdentity",
    "DebugIdentityV2",
    also=("Placeholder",),
    unranked=True,
)
def test_identity(draw):
    watched = {"tensor_name": "x:0"} if draw.op == "DebugIdentity" else {}
    return draw.call(draw.tensor(dtype=draw.choice(ANY)), **watched)


@case("Const")
def test_const(draw):
    shape, dtype = draw.shape(), draw.choice(ANY)
    return tf.constant(draw.array(shape if draw.flag() else [], dtype), shape=shape)


@case("IdentityN", unranked=True)
def test_identity_n(draw):
    return draw.call([draw.tensor(dtype=draw.choice(ANY)) for _ in range(3)])[1:]


@case("CheckNumerics", "CheckNumericsV2", unranked=True)
def test_check_numerics(draw):
    return draw.call(draw.tensor(dtype=draw.choice(FLOATS)), "message")


@case("EnsureShape", "PlaceholderWithDefault", unranked=True)
def test_declared_shape(draw):
    shape = draw.shape()
    return draw.call(draw.tensor(shape), [None if draw.flag() else size for size in shape])


@case("Print", also=("NoOp", "Assert", "PrintV2", "ControlTrigger"), unranked=True)
def test_ops_without_results(draw):
    x = draw.tensor()
    checks = [tf.no_op(), tf.raw_ops.Assert(condition=True, data=[x]), tf.print(end=""), tf.raw_ops.ControlTrigger()]
    with tf.control_dependencies(checks):
        return draw.call(x, [x], first_n=0)
