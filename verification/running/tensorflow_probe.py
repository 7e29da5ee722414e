"""Looks inside a model that TensorFlow has loaded."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from graphferry.formats.runtime import Feeds, Host, Opener, Probe, Rejected
from graphferry.formats.tf import schemas
from graphferry.formats.tf.dtypes import to_tf
from graphferry.formats.tf.graph_writer import graph_message, set_shape
from graphferry.formats.tf.records import NodeDef, Ref, parse_ref, tensor_name
from graphferry.formats.tf.schemas import Message
from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.tensors import Tensor
from graphferry.verification.running.tensorflow_inlining import Inlined, add_node, callees

_STORED = ("ReadVariableOp", "Variable", "VariableV2")


class TensorFlowProbe(Probe):
    def __init__(
        self,
        host: Host,
        graph: Message,
        inlined: Callable[[], Inlined],
        ports: Mapping[str, str],
        notes: Sequence[str] = (),
        encode: Callable[[Feeds], Feeds] = dict,
        plain: Opener | None = None,
    ) -> None:
        """`graph` is the GraphDef that the session has, and `ports` are the tensors of its signature's outputs.

        If that session optimises, it may fuse away even what is fetched, and `plain` opens one that does not.
        """
        super().__init__(host, notes)
        self._graph, self._make_inlined, self._ports = graph, inlined, ports
        self._encode, self._call = encode, partial(host.call, on=plain)

    @cached_property
    def _inlined(self) -> Inlined:
        inlined = self._make_inlined()
        added = inlined.extension()
        if added.node and added.node[0].name not in {x.name for x in self._graph.node}:
            self._call("extend", added.SerializeToString())
        return inlined

    def has(self, name: str) -> bool:
        return self._inlined.tensor(name) is not None

    def _tensors(self, feeds: Feeds, names: Sequence[str], budget: int) -> dict[str, Array]:
        own = {name: tensor for name in names if (tensor := self._inlined.tensor(name))}
        shown = self._call("tensors", self._encode(feeds), [*dict.fromkeys(own.values())], budget) if own else {}
        return {name: shown[tensor] for name, tensor in own.items() if tensor in shown}

    def run_part(self, feeds: Feeds, outputs: Sequence[str]) -> list[Any]:
        feeds = self._encode(feeds)
        fed = {x if x in self.host.inputs else self._inlined.tensor(x): array for x, array in feeds.items()}
        fetches = [self._inlined.tensor(self._ports.get(name, name)) for name in outputs]
        if None in fetches:
            raise Rejected(f"the model has no tensor {outputs[fetches.index(None)]!r}")
        return list(self._call("run_part", {name: array for name, array in fed.items() if name}, fetches))

    def attributes(self, tensor: str) -> dict[str, str]:
        node = self._inlined.nodes.get(parse_ref(tensor)[0])
        attrs = {} if node is None else node.record.attrs
        return {name: _spelt(attrs[name]) for name in sorted(attrs) if not name.startswith("_")}

    def excerpt(self, feeds: Feeds, inputs: Mapping[str, Array], output: str, result: Array) -> bytes:
        """A frozen GraphDef."""
        inlined, part = self._inlined, schemas.message_class("GraphDef")(versions=self._graph.versions)
        for name, array in inputs.items():
            node = part.node.add(name=placeholder_name(name), op="Placeholder")
            node.attr["dtype"].type = to_tf(array.dtype)
            set_shape(node.attr["shape"].shape, array.shape)
        fed = {inlined.resolved(parse_ref(name)): placeholder_name(name) for name in inputs}
        pending = [inlined.resolved(parse_ref(output))[0]]
        copied = set(pending)
        while pending:
            proto, _, operands, _ = inlined.nodes[name := pending.pop()]
            if proto.op in _STORED:
                content = self._tensors(feeds, [f"{name}:0"], 1 << 31)[f"{name}:0"]
                constant = NodeDef(name, "Const", (), {"value": Tensor.of(content), "dtype": content.dtype})
                part.node.extend(graph_message([constant], []).node)
                continue
            refs = [self._behind_calls(ref, fed) for ref in operands]
            add_node(part, name, proto, [fed.get(ref) or tensor_name(ref) for ref in refs])
            pending += (fresh := {ref[0] for ref in refs if ref not in fed} - copied)
            copied |= fresh
        library = {function.signature.name: function for function in self._graph.library.function}
        if any(callees(node, library) for node in part.node):
            part.library.CopyFrom(self._graph.library)
        return bytes(part.SerializeToString())

    def _behind_calls(self, ref: Ref, fed: Collection[Ref]) -> Ref:
        """Skip the copies at the ends of inlined calls."""
        while (ref := self._inlined.resolved(ref)) not in fed and not self._inlined.nodes[ref[0]].record.name:
            ref = self._inlined.nodes[ref[0]].inputs[0]
        return ref


def placeholder_name(tensor: str) -> str:
    """Of the node that stands for `tensor` in an excerpt."""
    return tensor.removesuffix(":0").replace(":", "_")


def _spelt(attribute: object) -> str:
    if isinstance(attribute, tuple) and not hasattr(attribute, "name"):
        return f"[{', '.join(map(_spelt, attribute))}]"
    if isinstance(attribute, np.dtype):
        return dtypes.name_of(attribute)
    return " ".join(str(getattr(attribute, "name", attribute)).split())
