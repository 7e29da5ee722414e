"""graphferry's executor behind `onnx.backend.base.Backend`, for ONNX's test suite and the tools that take a backend."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from graphferry.executor import run
from graphferry.importing import import_graph
from graphferry.ir import dtypes
from graphferry.ir.errors import BadArgument
from graphferry.ir.schemas import DOMAIN_VERSIONS, OPSET

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = import_graph(model)
        self._outputs = [output.name for output in model.graph.output]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` go by name or in order. The results can be indexed both ways."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) > len(self._graph.inputs):
                raise BadArgument(f"the model has {len(self._graph.inputs)} inputs, but is fed {len(arrays)}")
            inputs = {value.name: array for value, array in zip(self._graph.inputs, arrays, strict=False)}
        results = run(self._graph, inputs)
        return base.namedtupledict("Outputs", self._outputs)(*(results[name] for name in self._outputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
        if not cls.supports_device(device):
            raise BadArgument(f"there is no device {device!r}", remedy="Choose from: 'CPU'.")
        return _Prepared(model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` are arrays for the node's inputs that have names. `opset_version=` defaults to the newest."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping) and len(inputs) != len(names):
            raise BadArgument(f"the node has {len(names)} inputs, but is fed {len(inputs)}")
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        declared = [_declaration(name, np.asarray(feed)) for name, feed in feeds.items()]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        versions = DOMAIN_VERSIONS | {"": kwargs.get("opset_version", OPSET)}
        opsets = [onnx.helper.make_opsetid(*entry) for entry in versions.items()]
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", declared, results), opset_imports=opsets)
        return cls.prepare(model, device).run(feeds)


def _declaration(name: str, array: dtypes.Array) -> onnx.ValueInfoProto:
    dtype = dtypes.STRING if array.dtype.kind in "SUT" else array.dtype
    return onnx.helper.make_tensor_value_info(name, dtypes.to_onnx(dtype), array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
