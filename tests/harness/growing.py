"""Grows an ONNX graph node by node. ONNX Runtime runs each node on every sample, so only valid graphs come of it."""

import random
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

OPSET = 20
_MOST_ELEMENTS = 8000
_FEWEST_SAMPLES = 3


class Rejected(Exception):
    """The node does not run on enough of the samples."""


class Tensor(NamedTuple):
    name: str
    samples: dict  # its content, by the number of the sample
    is_exact: bool = True  # no order of arithmetic rounds it, so it is safe to compare or truncate

    @property
    def first(self):
        return self.samples[0]

    @property
    def rank(self):
        return self.first.ndim

    @property
    def dtype(self):
        return self.first.dtype

    def fixed(self, axis):
        """The size of an axis, or None if it differs between samples."""
        sizes = {array.shape[axis] for array in self.samples.values()}
        return sizes.pop() if len(sizes) == 1 else None


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def declared(tensor, shape=None):
    return helper.make_tensor_value_info(tensor.name, helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)


def names_read(node):
    inner = [each for attr in node.attribute for each in attr.g.node]
    return {*node.input}.union(*map(names_read, inner))


def _model(nodes, inputs, outputs, weights=()):
    graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", OPSET)])


class Growing(random.Random):
    """`g.Add(x, y)` adds a node. Arrays and lists among its inputs become constants."""

    def __init__(self, seed, never_empty=()):
        super().__init__(seed)
        self.never_empty = never_empty  # ops
        self.noise = np.random.default_rng(seed)
        self.sizes = [{"n": 2, "m": 3}, {"n": 4, "m": 4}, {"n": 1, "m": 5}, {"n": 6, "m": 1}]
        self.sizes += [self.choice([{"n": 0, "m": 2}, {"n": 3, "m": 0}, {"n": 0, "m": 0}]), {"n": 1, "m": 1}]
        self.live = set(range(len(self.sizes)))  # the samples that every node so far accepts
        self.has_constant_nodes = self.chance(0.3)
        self.tensors, self.inputs, self.nodes, self.weights, self.pool = {}, [], [], [], []

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **attrs: self.many(op, inputs, 1, **attrs)[0]

    def chance(self, share=0.5):
        return self.random() < share

    def numbers(self, shape, dtype=np.float32):
        halves = self.noise.integers(-6, 7, shape)
        return np.asarray(
            halves / 2 if np.dtype(dtype).kind == "f" else halves > 0 if dtype == np.bool_ else halves, dtype
        )

    def named(self, samples, is_exact=True):
        tensor = Tensor(f"t{len(self.tensors)}", samples, is_exact)
        self.tensors[tensor.name] = tensor
        return tensor

    def input(self, shape, dtype):
        shapes = [[sizes.get(dim, dim) for dim in shape] for sizes in self.sizes]
        tensor = self.named({at: self.numbers(each, dtype) for at, each in enumerate(shapes)})
        style = self.choice(["named"] * 6 + ["unnamed"] * 2 + ["unranked"])
        unnamed = [dim if isinstance(dim, int) and self.chance(0.7) else None for dim in shape]
        self.inputs.append(declared(tensor, {"named": shape, "unnamed": unnamed}.get(style)))
        self.pool.append(tensor)
        return tensor

    def constant(self, data):
        if data is None or isinstance(data, Tensor):
            return data
        array = np.asarray(data, None if isinstance(data, np.ndarray | np.generic) else np.int64)
        tensor = self.named(dict.fromkeys(range(len(self.sizes)), array), _is_exact(array))
        self.weights.append(numpy_helper.from_array(array, tensor.name))
        return tensor

    def many(self, op, inputs, count, **attrs):
        names = [x.name if x else "" for x in map(self.constant, inputs)]
        node = helper.make_node(op, names, [f"out{at}" for at in range(count)], **attrs)
        inner = {name for attr in node.attribute for each in (*attr.g.node, attr.g) for name in _defined(each)}
        read = [self.tensors[name] for name in sorted(names_read(node) - inner - {""})]
        results = self._run(node, read)
        outputs = []
        for at in range(count):
            samples = {number: arrays[at] for number, arrays in results.items()}
            is_exact = all(x.is_exact for x in read) and all(map(_is_exact, samples.values()))
            outputs.append(self.named(samples, is_exact or samples[0].dtype.kind != "f"))
            node.output[at] = outputs[-1].name
        self.nodes.append(node)
        self.live = set(results)
        return outputs

    def _run(self, node, read):
        results, is_computed = {}, all(weight.name != node.input[-1] for weight in self.weights)
        try:
            outputs = map(helper.make_empty_tensor_value_info, node.output)
            session = session_of(_model([node], map(declared, read), outputs))
        except Exception as fault:  # ONNX Runtime's exceptions have no narrower base
            raise Rejected from fault
        for number in sorted(self.live):
            try:
                arrays = session.run(None, {x.name: x.samples[number] for x in read})
            except Exception:
                arrays = None
            inputs = [self.tensors[name].samples[number] for name in node.input if name]
            arrays = arrays if inputs[0].size or node.op_type not in self.never_empty else None
            if arrays and all(map(_is_tame, arrays)) and not _is_disputed(node, inputs, arrays, is_computed):
                ranks = [array.ndim for array in results.get(0, arrays)]
                results |= {number: arrays} if ranks == [array.ndim for array in arrays] else {}
            if 0 not in results:
                raise Rejected
        if len(results) < _FEWEST_SAMPLES or (len(results) < len(self.live) and self.chance(0.6)):
            raise Rejected
        return results

    def attempt(self, motif):
        """Add what `motif` makes to the pool, or leave everything as it was."""
        count, live, pool = len(self.nodes), self.live, list(self.pool)
        try:
            made = motif(self)
        except Rejected:
            self.nodes, self.live, self.pool = self.nodes[:count], live, pool
            return
        self.pool += [made] if isinstance(made, Tensor) else made

    def subgraph(self, parameters, build):
        count, pool = len(self.nodes), list(self.pool)
        self.pool += parameters
        results = [self.Identity(result) for result in build()]
        nodes, self.nodes, self.pool = self.nodes[count:], self.nodes[:count], pool
        inputs = [declared(x, [] if at < 2 else None) for at, x in enumerate(parameters)]
        return helper.make_graph(nodes, "body", inputs, list(map(declared, results)))

    def model(self, outputs):
        """The part of the graph that `outputs` need."""
        needed, nodes = {x.name for x in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed |= names_read(node)
                nodes.insert(0, node)
        weights = [weight for weight in self.weights if weight.name in needed]
        if self.has_constant_nodes:  # these fold at once, where weights wait for the optimiser
            nodes, weights = [helper.make_node("Constant", [], [x.name], value=x) for x in weights] + nodes, []
        return _model(nodes, self.inputs, map(declared, outputs), weights)

    def feeds(self):
        return [{x.name: self.tensors[x.name].samples[number] for x in self.inputs} for number in sorted(self.live)]


def _defined(part):
    """The names that a node or a subgraph brings in."""
    if isinstance(part, onnx.GraphProto):
        return {info.name for info in part.input}
    return {*part.output}.union(*(_defined(each) for attr in part.attribute for each in (*attr.g.node, attr.g)))


def _is_exact(array):
    return array.dtype.kind != "f" or not np.any(array * 64 % 1)


def _is_tame(array):
    return array.size <= _MOST_ELEMENTS and array.ndim <= 5 and bool(np.all(np.abs(array.astype(float)) < 2000))


def _is_disputed(node, inputs, outputs, is_computed):
    """Whether ONNX leaves the result open, or ONNX Runtime departs from it."""
    x, y, attrs = inputs[0], outputs[0], {attr.name: helper.get_attribute_value(attr) for attr in node.attribute}
    match node.op_type:
        case "ArgMax" | "ArgMin" | "ReduceMean":
            return not x.size
        case "Concat":  # it lets an empty part have any shape
            return len({tuple(np.delete(part.shape, attrs["axis"])) for part in inputs}) > 1
        case "PRelu":
            return x.shape != y.shape
        case "AveragePool" | "MaxPool":  # a window that is larger than the input
            return any(np.less(x.shape[2:], attrs["kernel_shape"]))
        case "Loop":  # the shape of what no turn has stacked
            return any(not stack.shape[0] for stack in outputs[len(inputs) - 2 :])
        case "Reshape" if is_computed:  # a size of 0 that copies another dim: docs/optimizer.md states that limit
            return any(size == 0 != given for size, given in zip(inputs[1], y.shape, strict=True))
    return False
