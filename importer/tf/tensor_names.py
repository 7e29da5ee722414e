"""Finds the tensor that a caller means by a key, a suffix, or a name in the style of tf2onnx."""

from functools import cached_property

from graphferry.formats.names import LIST_THEM, ending_in, the_only, unquoted, with_full_names
from graphferry.formats.options import Reading
from graphferry.formats.tf.records import Function, NodeDef, Ref, parse_ref, tensor_name
from graphferry.importer.tf.effects import BRANCHES, LOOPS
from graphferry.importer.tf.program import CALLS, Program
from graphferry.importer.tf.signatures import Signature
from graphferry.ir.errors import BadArgument, Error, suggest


class TensorFinder:
    def __init__(self, program: Program, signature: Signature | None) -> None:
        self._program, self._signature = program, signature or Signature({}, {}, {})

    def resolved(self, reading: Reading) -> Reading:
        return with_full_names(reading, self._full_name)

    def _full_name(self, name: str, is_input: bool) -> str:
        """A key of the signature, or a tensor's name with the calls that lead to it."""
        nodes, signature = self._program.graph.nodes, self._signature
        own = signature.inputs if is_input else signature.outputs
        if name in own or parse_ref(name)[0] in nodes:
            return name
        node, index = parse_ref(unquoted(name))
        keys = signature.inputs | signature.outputs | own
        if node in keys and index == 0:
            return node if node in own else tensor_name(keys[node])
        if node in nodes or node in self._flat:
            return tensor_name((node, index))
        # tf2onnx sees the signature's function as the whole graph.
        near = [inner for call in self._calls if (inner := f"{call}/{node}") in self._flat]
        found = near or ending_in(node, dict.fromkeys([*self._flat, *(() if keys else nodes)]))
        distinct = {self._original((each, index)): tensor_name((each, index)) for each in reversed(found)}
        if not found:
            raise self._missing(name, node)
        tensor = the_only(name, [*reversed(distinct.values())])
        ports = {self._original(ref, calls_only=True): key for key, ref in own.items() if near}
        return ports.get(self._original(parse_ref(tensor), calls_only=True), tensor)

    @cached_property
    def _calls(self) -> list[str]:
        nodes = self._program.graph.nodes
        return sorted({x for x, _ in self._signature.outputs.values() if x in nodes and nodes[x].op in CALLS})

    @cached_property
    def _flat(self) -> dict[str, NodeDef]:
        """The nodes that the signature needs, or else all, with calls inlined."""
        nodes = self._program.graph.nodes
        roots = [name for name, _ in self._signature.outputs.values()]
        try:
            return self._program.flatten(Function("", nodes, [], [], roots or list(nodes)))[0]
        except Error:  # which a cut may avoid
            return nodes

    def _original(self, ref: Ref, *, calls_only: bool = False) -> Ref:
        """The tensor that `ref` is a copy of."""
        copying = ("IdentityN",) if calls_only else ("IdentityN", "Identity")
        for _ in self._flat:  # a damaged graph may have a cycle
            node = self._flat.get(ref[0])
            if node is None or node.op not in copying or ref[1] >= len(node.inputs):
                break
            ref = node.inputs[ref[1]]
        return ref

    def _missing(self, name: str, node: str) -> BadArgument:
        for outer in (x for x in self._flat.values() if x.op in LOOPS | BRANCHES):
            inside = (each.name for each in self._program.walk([outer]))
            if node.startswith(f"{outer.name}/") or ending_in(node, inside):
                cause = f"{name!r} lies inside the {'loop' if outer.op in LOOPS else 'branch'} {outer.name!r}"
                return BadArgument(cause, remedy=f"Cut the model before or after that. {LIST_THEM}")
        known = [*self._signature.inputs, *self._signature.outputs, *self._flat]
        depth = node.count("/") + 1
        shortened = known if len(known) < 10 else ["/".join(x.split("/")[-depth:]) for x in known]
        remedy = f"{suggest(node, dict.fromkeys(shortened))} {LIST_THEM}"
        return BadArgument(f"the model has no tensor {name!r}", remedy=remedy)
