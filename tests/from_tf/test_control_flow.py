"""Branches and loops, in TF2's form and in TF1's."""

import numpy as np

from harness.differential import case
from harness.flow import in_both_forms, local_variable, tf1_control_flow
from harness.tensorflow import tf

raw = tf.raw_ops


def count(draw, low=0, high=4):
    return draw.input(draw.integer(low, high), static=True)


def flag(draw):
    return draw.operand(np.array(draw.flag()))


@case("StatelessIf", "Switch")
@in_both_forms
def test_branches(draw):
    x, outer, inner = draw.tensor(draw.shape((1, 3))), flag(draw), flag(draw)
    y, n = tf.cond(
        outer,
        lambda: (tf.cond(inner, lambda: x + 1, lambda: tf.cond(outer, lambda: x, lambda: -x)), tf.constant(1)),
        lambda: (tf.concat([x, x], 0), tf.size(x)),
    )
    return y, n, tf.cond(outer, lambda: y * 2, lambda: x)


@case("ToBool", unranked=True)
def test_to_bool(draw):
    dtype = draw.choice(["int32", "float32", "bool", "string"])
    return draw.call(draw.tensor(draw.shape((0, 1), low=0, high=1), dtype, low=0, high=1))


@case("StatelessCase")
def test_case(draw):
    x, size = draw.tensor(), draw.choice([2, 3, 40])
    index = draw.operand(draw.integer(-2, size + 1))
    return tf.switch_case(index, [lambda factor=factor: x * factor for factor in range(size)])


@case("If", "Case", "While", "Switch", "Enter")
@in_both_forms
def test_updates_keep_their_order(draw):
    x = draw.input(draw.array([3]), static=True)
    handle, initialized = local_variable(x)

    def update(factor):
        with tf.control_dependencies([before := raw.ReadVariableOp(resource=handle, dtype=x.dtype)]):
            written = raw.AssignVariableOp(resource=handle, value=before * factor + 1)
        with tf.control_dependencies([written]):
            return tf.identity(before)

    def step(turn, total):
        with tf.control_dependencies([total]):
            return turn + 1, total + tf.cond(turn % 2 > 0, lambda: update(2.0), lambda: x)

    turns, choice = count(draw), flag(draw)
    with tf.control_dependencies([initialized]):
        if draw.op == "Case":
            y = tf.switch_case(turns, [lambda: update(2.0), lambda: x, lambda: update(3.0)])
        elif draw.op in ("If", "Switch"):
            y = tf.cond(tf.identity(choice), lambda: update(2.0), lambda: x)
        else:
            y = tf.while_loop(lambda turn, _: turn < turns, step, [0, x], parallel_iterations=1)[1]
    with tf.control_dependencies([y]):
        return y, raw.ReadVariableOp(resource=handle, dtype=x.dtype)


@case("While", "Enter")
@in_both_forms
def test_table_in_loop(draw):
    table = raw.MutableHashTableV2(key_dtype=tf.int64, value_dtype=tf.int64, shared_name="table")
    turns, missing = count(draw), tf.constant(1, tf.int64)
    filled = raw.LookupTableImportV2(table_handle=table, keys=[missing], values=[missing * 5])

    def step(turn):
        key = tf.cast([turn % 2], tf.int64)
        found = raw.LookupTableFindV2(table_handle=table, keys=key, default_value=missing)
        with tf.control_dependencies([raw.LookupTableInsertV2(table_handle=table, keys=key, values=found * 3)]):
            return [turn + 1]

    with tf.control_dependencies([filled]):
        done = tf.nest.flatten(tf.while_loop(lambda turn: turn < turns, step, [0]))
    with tf.control_dependencies(done):
        return raw.LookupTableFindV2(table_handle=table, keys=tf.constant([0, 1], tf.int64), default_value=missing)


@case("StatelessWhile", "Enter")
@in_both_forms
def test_counters(draw):
    dtype = draw.choice(["int32", "int64"])
    start, limit = (draw.operand(draw.integer(low, high), dtype) for low, high in ((-2, 2), (-1, 5)))
    stride, x = draw.choice([1, 1, 1, 2]), draw.tensor(draw.shape((1, 2)))
    test = draw.choice(
        [
            lambda i, y: i < limit,
            lambda i, y: i <= limit,
            lambda i, y: limit > i,
            lambda i, y: (limit >= i) & (tf.reduce_sum(y) < 4),
            lambda i, y: i + i < limit,
        ]
    )
    most = draw.choice([None, 3])
    return tf.while_loop(test, lambda i, y: (i + stride, y + tf.cast(i, y.dtype)), [start, x], maximum_iterations=most)


@case("StatelessWhile", "Enter")
@in_both_forms
def test_nested_loops_with_changing_shapes(draw):
    x, turns, choice = draw.input(draw.array([2])), count(draw), flag(draw)

    def grown(i, y):
        return tf.while_loop(
            lambda j, z: j < i,
            lambda j, z: (j + 1, tf.cond(j > 0, lambda: tf.concat([z, x], 0), lambda: z * 2)),
            [0, y],
            [tf.TensorShape([]), tf.TensorShape(None)],
        )[1]

    def step(i, y, z):
        return i + 1, z, tf.cond(choice, lambda: grown(i, y), lambda: y - 1)

    shapes = [tf.TensorShape([]), tf.TensorShape(None), tf.TensorShape(None)]
    return tf.while_loop(lambda i, *_: i < turns, step, [0, x, -x], shapes)


@case("Merge")
def test_merge_of_many_with_its_index(draw):
    x, first, second = draw.tensor(), flag(draw), flag(draw)
    low, high = raw.Switch(data=x, pred=first)
    left, right = raw.Switch(data=high + 1, pred=second)
    sides = [low * 2, left * 3, right]
    return draw.call([sides[at] for at in draw.rng.permutation(3)])


@case("Merge")
def test_one_predicate_for_merges_in_a_row(draw):
    x, predicate = draw.tensor(), flag(draw)
    for _ in range(3):
        low, high = raw.Switch(data=x, pred=predicate)
        x = draw.call([low * 2, high - 1])[0]
    return x


@case("RefSwitch", "RefEnter")
def test_reference_variables(draw):
    x, turns = draw.input(draw.array([2]), static=True), count(draw)
    variable = raw.VariableV2(shape=[2], dtype=tf.float32)
    ready = raw.Assign(ref=variable, value=x)

    def added(change):
        return tf.identity(raw.AssignAdd(ref=ready, value=change)) + 0

    def step(turn):
        with tf.control_dependencies([added(x * tf.cast(turn, tf.float32))]):
            return [turn + 1]

    with tf1_control_flow():
        if draw.op == "RefSwitch":
            done = tf.cond(turns > 1, lambda: added(x), lambda: x)
        else:
            done = tf.nest.flatten(tf.while_loop(lambda turn: turn < turns, step, [0]))[0]
    with tf.control_dependencies([done]):
        return done, tf.identity(variable)


@case("OptionalGetValue", also=("OptionalFromValue", "OptionalNone", "OptionalHasValue"))
def test_optionals(draw):
    x = draw.tensor()
    optional = tf.cond(flag(draw), lambda: raw.OptionalFromValue(components=[x, tf.size(x)]), raw.OptionalNone)
    is_present = raw.OptionalHasValue(optional=optional)

    def content():
        return draw.call(optional, [x.dtype, tf.int32], [x.shape, []])

    return is_present, tf.cond(is_present, content, lambda: [-x, tf.constant(-1)])


@case("StackV2", "TensorListPopBack")
def test_gradient_of_a_loop(draw):
    x, turns = draw.input(draw.array([3], low=-1, high=1), static=True), count(draw)
    with tf1_control_flow(draw.op == "StackV2"):
        y = tf.while_loop(lambda i, y: i < turns, lambda i, y: (i + 1, tf.sin(y) * y), [0, x])[1]
        return y, tf.gradients(y, x)


def stack(draw):
    suffix, first, second = "V2" * draw.op.endswith("V2"), draw.tensor(), draw.tensor()
    handle = raw.StackV2(max_size=-1, elem_type=tf.float32) if suffix else raw.Stack(elem_type=tf.float32)
    results = []
    for item in (first, second, None, -first, None, None):
        with tf.control_dependencies(results[-1:]):
            if item is None:
                results.append(getattr(raw, f"StackPop{suffix}")(handle=handle, elem_type=tf.float32))
            else:
                results.append(getattr(raw, f"StackPush{suffix}")(handle=handle, elem=item))
    with (
        tf.control_dependencies(results),
        tf.control_dependencies([getattr(raw, f"StackClose{suffix}")(handle=handle)]),
    ):
        return [tf.identity(x) for x in results]


test_stack = case("Stack", also=("StackPush", "StackPop", "StackClose"))(stack)
test_stack_v2 = case("StackV2", also=("StackPushV2", "StackPopV2", "StackCloseV2"))(stack)
