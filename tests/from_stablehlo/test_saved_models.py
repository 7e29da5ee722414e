"""SavedModels from jax2tf, as users convert them."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import jax2tf

import graphferry
from graphferry.detection import detect
from graphferry.formats.options import Reading
from graphferry.formats.stablehlo.records import read_module
from graphferry.importer.tf.hazards import hazardous_ops
from graphferry.importer.tf.model import open_model
from graphferry.inspection import inspect_model
from graphferry.ir.errors import InvalidModel, ShapeMismatch, Unsupported
from harness import stablehlo
from harness.saved_models import assert_matches_tensorflow, save, spec
from harness.tensorflow import tf

stablehlo.COVERED.add("@tf.call_tf_function")
X = np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)


def saved(path, function, *shapes, **options):
    specs = [spec(name, [None, 3]) for name in "xy"[: len(shapes)]]
    converted = jax2tf.convert(function, polymorphic_shapes=list(shapes), with_gradient=False, **options)
    return save(tf.Module(), path, serving_default=(lambda *inputs: {"z": converted(*inputs)}, *specs))


def graph_def_with(module):
    graph = tf.function(jax2tf.convert(jnp.sin), autograph=False).get_concrete_function(spec("x", [3])).graph
    proto = graph.as_graph_def()
    attr = next(node for node in proto.node if node.op == "XlaCallModule").attr["module"]
    attr.s = module(attr.s)
    return proto


def test_code_for_several_platforms_and_inputs_of_one_batch_size(tmp_path):
    def function(x, y):
        return jax.lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos) + y

    path = saved(tmp_path, function, "b, 3", "b, 3", native_serialization_platforms=("cuda", "cpu", "tpu"))
    graph = assert_matches_tensorflow(path, {"x": X, "y": X * 2})
    assert len({x.shape for x in (*graph.inputs, *graph.outputs)}) == 1
    assert hazardous_ops(open_model(detect(path)), None, None) == {}


def test_a_tensorflow_function_inside_jax(tmp_path):
    inner = jax2tf.call_tf(tf.nn.softplus, call_tf_graph=True, output_shape_dtype=jax.ShapeDtypeStruct((4, 3), "f4"))
    converted = jax2tf.convert(lambda x: inner(x * 2) + 1, with_gradient=False)
    path = save(tf.Module(), tmp_path, serving_default=(lambda x: {"z": converted(x)}, spec("x", [4, 3])))
    assert_matches_tensorflow(path, {"x": X})


def test_a_shape_that_the_module_rules_out(tmp_path):
    path = saved(tmp_path, lambda x: x.reshape(-1, 6), "2 * b, 3")
    assert_matches_tensorflow(path, {"x": X})
    with pytest.raises(ShapeMismatch, match="remainder 1"):
        graphferry.import_graph(path, shapes={"x": [3, 3]})


def test_an_unknown_custom_call_is_named_and_never_run(tmp_path):
    call = jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct((), "f4"))
    unchecked = [jax2tf.DisabledSafetyCheck.custom_call("my_kernel")]
    path = saved(tmp_path, call, "b, 3", native_serialization_disabled_checks=unchecked)
    with pytest.raises(Unsupported, match="the custom call 'my_kernel' is not supported"):
        graphferry.import_graph(path)
    assert [*hazardous_ops(open_model(detect(path)), None, None)] == ["XlaCallModule"]


@pytest.mark.parametrize(
    "damage", [lambda s: s[: len(s) // 2], lambda s: b"", lambda s: s[:40] + b"\xff" * 40 + s[80:]]
)
def test_a_damaged_module(damage):
    with pytest.raises(InvalidModel, match=r"XlaCallModule.*its StableHLO module"):
        graphferry.import_graph(graph_def_with(damage))


def test_a_function_that_calls_itself():
    type = "tensor<3xf32>"
    text = f"func.func @main(%x: {type}) -> {type} {{ %y = call @main(%x) : ({type}) -> {type}\n return %y : {type} }}"
    with pytest.raises(Unsupported, match="recurse"):
        graphferry.import_graph(graph_def_with(lambda _: text.encode()))


def test_without_jaxlib_the_extra_is_named(monkeypatch):
    read_module.cache_clear()
    proto = graph_def_with(bytes)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(Unsupported, match=r"graphferry\[jax\]"):
        graphferry.import_graph(proto)


def test_a_variable_that_is_written_back_unchanged_is_no_state(tmp_path):
    module = tf.Module()
    module.mean = tf.Variable([1.0, 2.0, 3.0])

    def serve(x):
        y, mean = jax2tf.convert(lambda x, mean: (x - mean, mean), with_gradient=False)(x, module.mean)
        module.mean.assign(mean)
        return {"y": y}

    graph = assert_matches_tensorflow(save(module, tmp_path, serving_default=(serve, spec("x", [4, 3]))), {"x": X})
    assert graph.notes == []


def test_inspect_counts_what_is_inside(tmp_path):
    facts = inspect_model(saved(tmp_path, lambda x: x @ X.T, "b, 3"), Reading())
    assert (facts["ops"]["stablehlo.dot_general"], facts["parameters"]) == (1, X.size)
    assert facts["targets"]["ONNX"]["blockers"] == []
