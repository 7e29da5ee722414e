"""The differential test of StableHLO: XLA's results against our executor's and those of the ONNX file that we write.

    @case("reverse")
    def test_reverse():
        return jax_function(lambda x: x[:, ::-1], floats("b", 3))

A case names the mappers that it is there for, and fails unless its module has their ops.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import export
from jax.extend.backend import get_backend, get_compile_options
from jaxlib.mlir.dialects import stablehlo

import graphferry
from graphferry.importer.stablehlo import ModuleTranslator, key_of, operations_in
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import decode
from harness.onnx_written import run_written, written

COVERED = set()
SIZES = {"b": 3, "n": 5}  # at which named dims are run
_RTOL = {"bfloat16": 2e-2, "float16": 4e-3}
_rng = np.random.default_rng(0)


class Feed(NamedTuple):
    array: np.ndarray
    shape: tuple


def _feed(shape, draw):
    return Feed(np.asarray(draw([SIZES.get(size, size) for size in shape])), shape)


def floats(*shape, dtype="float32", low=-2, high=2):
    return _feed(shape, lambda sizes: np.asarray(_rng.uniform(low, high, sizes)).astype(dtype))


def integers(*shape, dtype="int32", low=-9, high=9):
    return _feed(shape, lambda sizes: _rng.integers(low, high, sizes).astype(dtype))


def given(values, dtype="float32"):
    return Feed(np.array(values, dtype), np.shape(values))


class Program(NamedTuple):
    module: str
    feeds: list
    expected: list

    def graph(self):
        with Builder() as b:
            inputs = [b.input(f"x{at}", x.array.dtype, x.shape) for at, x in enumerate(self.feeds)]
            for at, y in enumerate(ModuleTranslator(b, self.module, "call")(inputs, None, ())):
                b.output(f"y{at}", y)
        return b.graph

    def check(self, *, is_written=True, rtol=1e-4, opset=None):
        """Gives the ops of the written model."""
        graph, arrays = self.graph(), [x.array for x in self.feeds]
        results = graphferry.run(graph, {x.name: array for x, array in zip(graph.inputs, arrays, strict=True)})
        self._compare("the executor", results.values(), rtol)
        if not is_written:
            return None
        model, _ = written(graph, opset=opset)
        self._compare("ONNX Runtime", run_written(model, arrays), rtol)
        return [node.op_type for node in model.graph.node]

    def _compare(self, runner, results, rtol):
        for at, (got, want) in enumerate(zip(results, self.expected, strict=True)):
            place = f"output {at} in {runner}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), place
            if want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want, place)
            else:
                tolerance = _RTOL.get(want.dtype.name, rtol)
                got, want = got.astype(complex), want.astype(complex)
                np.testing.assert_allclose(got, want, tolerance, tolerance / 10, err_msg=place)


def jax_function(function, *feeds):
    scope = export.SymbolicScope(["n >= 4"] * any("n" in x.shape for x in feeds))
    shapes = [export.symbolic_shape(", ".join(map(str, x.shape)), scope=scope) for x in feeds]
    specs = [jax.ShapeDtypeStruct(shape, x.array.dtype) for shape, x in zip(shapes, feeds, strict=True)]
    compiled = jax.jit(function, keep_unused=True)
    module = export.export(compiled)(*specs).mlir_module_serialized
    expected = jax.tree.leaves(compiled(*(x.array for x in feeds)))
    return Program(decode(bytes(module)), feeds, list(map(np.asarray, expected)))


def module_text(text, *feeds, like=None):
    """For ops that JAX never emits. `like` is a JAX function to go by, where XLA does not take the op either."""
    arrays = [jax.numpy.asarray(x.array) for x in feeds]
    if like is None:
        backend = get_backend()
        results = backend.compile_and_load(text, backend.devices()[:1], get_compile_options(1, 1)).execute(arrays)
    else:
        results = jax.tree.leaves(jax.jit(like)(*arrays))
    is_portable = "chlo." not in text and "sdy." not in text
    module = stablehlo.serialize_portable_artifact_str(text, "1.10.0") if is_portable else text.encode()
    return Program(decode(module), feeds, list(map(np.asarray, results)))


def case(*ops, **checking):
    COVERED.update(ops)

    def decorate(make):
        @functools.wraps(make)
        def test():
            with jax.enable_x64(checking.get("x64", False)):
                program = make()
            assert sorted(set(ops) - set(map(key_of, operations_in(program.module)))) == []
            program.check(**{name: value for name, value in checking.items() if name != "x64"})

        return test

    return decorate
