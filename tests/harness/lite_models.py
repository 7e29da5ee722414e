"""TensorFlow Lite files put together with LiteRT's own classes, and compared with what LiteRT makes of them."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools.flatbuffer_utils import convert_object_to_bytearray

import graphferry
from graphferry.executor.lite_session import LiteSession

CONVERTED = Path(__file__).parents[1] / "from_lite" / "models"


def normal(*shape, scale=1.0):
    return np.random.default_rng([7, *shape, int(scale * 100)]).normal(0, scale, shape).astype(np.float32)


@dataclass(eq=False)
class Port:
    """A tensor. A plain array stands for a constant, and a dtype for an output."""

    array: np.ndarray
    role: str = "input"  # or constant, state, output
    scale: object = None
    zero: int = 0
    axis: int = 0
    type: str | None = None  # if not the array's


def state(*shape, dtype=np.float32, **grid):
    return Port(np.zeros(shape, dtype), "state", **grid)


def result(dtype, *shape, **grid):
    return Port(np.zeros(shape, dtype), "output", **grid)


def rounded(array, dtype=np.int8, scale=None, role="constant", **others):
    scale = np.abs(array).max() / np.iinfo(dtype).max if scale is None else scale
    levels = np.round(array / scale) + others.get("zero", 0)
    return Port(levels.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype), role, scale, **others)


def options(kind, **fields):
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        name = re.sub("_(.)", lambda match: match[1].upper(), name)
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


def _stored(port):
    array = port.array
    if port.type == "INT4":
        nibbles = np.append(array.ravel(), [0] * (array.size % 2)).astype(np.uint8) & 15
        return (nibbles[::2] | nibbles[1::2] << 4).tobytes()
    if array.dtype != object:
        return array.tobytes()
    words = [word.encode() for word in array.flat]
    return np.int32([len(words), *np.cumsum([4 * len(words) + 8, *map(len, words)])]).tobytes() + b"".join(words)


class LiteFile:
    """`add` puts operators into the subgraph that was begun last."""

    def __init__(self):
        self.model = schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.feeds, self.ops = {}, set()
        self.begin()

    def begin(self, *parameters):
        self.graph, self._indices = schema.SubGraphT([], [], [], []), {}
        self.model.subgraphs.append(self.graph)
        for port in parameters:
            self.index(port)
        return self

    def index(self, port):
        if port is None:
            return -1
        port = port if isinstance(port, Port) else Port(np.asarray(port), "constant")
        if port not in self._indices:
            self._indices[port] = index = len(self.graph.tensors)
            type = port.type or ("STRING" if port.array.dtype == object else port.array.dtype.name.upper())
            tensor = schema.TensorT(list(port.array.shape), getattr(schema.TensorType, type), name=f"t{index}")
            tensor.isVariable = port.role == "state"
            if port.scale is not None:
                scale = np.ravel(port.scale).tolist()
                tensor.quantization = schema.QuantizationParametersT(
                    scale=scale, zeroPoint=[port.zero] * len(scale), quantizedDimension=port.axis
                )
            if port.role == "constant":
                tensor.buffer = len(self.model.buffers)
                self.model.buffers.append(schema.BufferT(np.frombuffer(_stored(port), np.uint8)))
            if port.role == "input":
                self.graph.inputs.append(index)
                if self.graph is self.model.subgraphs[0]:
                    self.feeds[tensor.name] = port.array
            self.graph.tensors.append(tensor)
        return self._indices[port]

    def add(self, op, inputs, outputs=(np.float32,), table=None, version=1, intermediates=()):
        """`table` has a builtin's options, or a custom op's as bytes."""
        self.ops.add(op)
        code = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), op if code == 32 else None, version, code))
        outputs = [x if isinstance(x, Port) else result(x) for x in outputs]
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, [*map(self.index, inputs)])
        operator.outputs, operator.intermediates = [*map(self.index, outputs)], [*map(self.index, intermediates)]
        if isinstance(table, bytes | bytearray):
            operator.customOptions = list(table)
        elif table is not None:
            kind = type(table).__name__.removesuffix("T")
            suffix = "" if hasattr(schema.BuiltinOptions, kind) else "2"
            setattr(operator, f"builtinOptions{suffix}", table)
            setattr(operator, f"builtinOptions{suffix}Type", getattr(getattr(schema, f"BuiltinOptions{suffix}"), kind))
        self.graph.operators.append(operator)
        self.graph.outputs = [x for x in self.graph.outputs if x not in operator.inputs] + operator.outputs
        return self

    def save(self, path):
        path.write_bytes(convert_object_to_bytearray(self.model))
        return path


def single(op, inputs, outputs=(np.float32,), table=None, **others):
    return LiteFile().add(op, inputs, outputs, table, **others)


def feeds_for(graph, size, seed=0):
    """`size` is that of each dynamic dim."""
    rng, feeds = np.random.default_rng(seed), {}
    for value in graph.inputs:
        shape, dtype = [dim if isinstance(dim, int) else size for dim in value.shape], value.dtype
        if dtype.kind == "O":
            array = rng.choice(np.array(["a", "b", "c", ""], object), shape)
        elif dtype.kind == "f":
            array = rng.normal(size=shape)
        else:
            array = (
                rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape)
                if dtype.itemsize < 4
                else rng.integers(0, 3, shape)
            )
        feeds[value.name] = np.asarray(array, dtype)
    return feeds


def differences(want, got, steps=0, rtol=2e-5):
    """The outputs that differ. Narrow integers may be `steps` off, and floats `rtol` of the largest."""
    faults = {}
    for name, expected in want.items():
        found = np.asarray(got[name])
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            faults[name] = f"{found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
        elif expected.dtype.kind == "f" or (expected.dtype.kind in "iu" and expected.itemsize < 4):
            limit = rtol * np.abs(expected).clip(max=1e4).max(initial=1) if expected.dtype.kind == "f" else steps
            if not np.allclose(found, expected, 0, limit, equal_nan=True):
                faults[name] = f"off by {np.abs(found.astype(float) - expected).max():g}, past {limit:g}"
        elif not np.array_equal(found, expected):
            faults[name] = f"{found.tolist()}, not {expected.tolist()}"
    return faults


def in_litert(path, feeds, **settings):
    session = LiteSession(path, **settings)
    return dict(zip(session.outputs, session.run(feeds, session.outputs), strict=True))


def in_onnx(graph, folder):
    """A function of the feeds, run by ONNX Runtime as users set it up."""
    graphferry.export_graph(graph, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return lambda feeds: dict(zip([x.name for x in session.get_outputs()], session.run(None, feeds), strict=True))


def assert_like_litert(file, folder, *, uses_xnnpack=False, **limits):
    path = file.save(folder / "model.tflite")
    want, graph = in_litert(path, file.feeds, uses_xnnpack=uses_xnnpack), graphferry.import_graph(path)
    assert any(len(set(x.ravel().tolist())) > 1 for x in want.values())
    assert differences(want, graphferry.run(graph, file.feeds), **limits) == {}
    assert differences(want, in_onnx(graph, folder)(file.feeds), **limits) == {}
    return graph
