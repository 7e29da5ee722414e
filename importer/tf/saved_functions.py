"""Signatures for a SavedModel that has only functions, as those of TF Hub do.

TensorFlow's Python loader would bind each function to the variables, tables and constants that it captured. Here the
graph gains the same calls, which any session can run.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from graphferry.formats.files import OpenFile
from graphferry.formats.tf import schemas
from graphferry.formats.tf.bundle import Bundle
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.records import Function, parse_ref
from graphferry.formats.tf.schemas import Message
from graphferry.importer.tf.effects import source_of
from graphferry.importer.tf.program import Program
from graphferry.ir import dtypes
from graphferry.ir.errors import InvalidModel

_CALL = "__call__"
_INTERNAL = re.compile(r"_(?!_call__$)|keras_api$|layer(_with_weights)?-|call_and_return_")
_SPECS = ("tensor_spec_value", "bounded_tensor_spec_value")
_NUMBER_FIELDS = {1: "float_val", 2: "double_val", 3: "int_val", 9: "int64_val", 10: "bool_val"}  # by dtype


class _Leaf(NamedTuple):
    path: tuple[str | int, ...]
    value: Message  # a StructuredValue

    @property
    def spec(self) -> Message | None:
        kind = self.value.WhichOneof("kind")
        return getattr(self.value, kind) if kind in _SPECS else None


class _Variant(NamedTuple):
    """A function as it was traced for one kind of arguments."""

    function: str
    inputs: list[_Leaf]
    defaults: dict[str, int | float]  # for the inputs that have one
    settings: dict[str, object]  # the Python arguments that are not at their defaults


def add_signatures(meta: Message, file: OpenFile) -> dict[str, str]:
    """Add them to the MetaGraphDef `meta`, which is from `file`. Gives a note for each."""
    try:
        binder = _Binder(meta, file, file.path.parent / "variables" / "variables")
        functions = {path: found for path, node in _functions(meta) if (found := binder.variants(node))}
        notes = {}
        for path, variants in functions.items():
            for index, variant in enumerate(variants):
                is_default = not index and (path == _CALL or len(functions) == 1)
                name = "serving_default" if is_default else f"{path}_{index}" if index else path
                binder.add(name, variant)
                settings = "".join(f", with {key}={x!r}" for key, x in (variant.settings | variant.defaults).items())
                others = " `graphferry inspect` lists its other forms, for --signature." * (len(variants) > 1)
                notes[name] = f"The SavedModel has no signature, so its function {path} was read{settings}.{others}"
    except (IndexError, KeyError, TypeError, ValueError, RecursionError):
        raise InvalidModel("the SavedModel has no signature, and its list of functions is damaged") from None
    return notes


def _children(node: Message) -> dict[str, int]:
    return {child.local_name: child.node_id for child in node.children}


def _functions(meta: Message) -> Iterator[tuple[str, Message]]:
    """Those of the saved object, and those of its attributes that can be called."""
    nodes = meta.object_graph_def.nodes
    for name, child in _children(nodes[0]).items():
        node = nodes[_children(nodes[child]).get(_CALL, child)]
        if not _INTERNAL.match(name) and node.WhichOneof("kind") in ("function", "bare_concrete_function"):
            yield name, node


def _members(value: Message) -> dict[str | int, Message] | None:
    """Of a nested value, in the order in which tf.nest flattens it."""
    kind = value.WhichOneof("kind")
    if kind == "dict_value":
        return {key: value.dict_value.fields[key] for key in sorted(value.dict_value.fields)}
    if kind == "named_tuple_value":
        return {pair.key: pair.value for pair in value.named_tuple_value.values}
    return dict(enumerate(getattr(value, kind).values)) if kind in ("list_value", "tuple_value") else None


def _leaves(value: Message, *path: str | int) -> Iterator[_Leaf]:
    if (members := _members(value)) is None:
        yield _Leaf(path, value)
    for key, member in (members or {}).items():
        yield from _leaves(member, *path, key)


def _plain(value: Message) -> object:
    kind = value.WhichOneof("kind")
    return getattr(value, kind) if kind in ("bool_value", "int64_value", "float64_value", "string_value") else None


def _parameters(spec: Message) -> tuple[list[str], dict[str, object]]:
    """The names of those that go by position, and all defaults. `spec` is a FunctionSpec."""
    fields = {key: _members(value) or {} for key, value in (_members(spec.fullargspec) or {}).items()}
    names = [x.string_value for x in fields.get("args", {}).values()]
    defaults = dict(zip(reversed(names), reversed(fields.get("defaults", {}).values()), strict=False))
    defaults |= {str(key): value for key, value in fields.get("kwonlydefaults", {}).items()}
    return names[spec.is_method :], {name: _plain(value) for name, value in defaults.items()}


class _Binder:
    def __init__(self, meta: Message, file: OpenFile, checkpoint: Path) -> None:
        self._meta, self._objects, self._checkpoint = meta, meta.object_graph_def, checkpoint
        self._graph = GraphDef(meta.graph_def, file, meta.meta_info_def.stripped_op_list.op)
        self._signatures = {x.signature.name: x.signature for x in meta.graph_def.library.function}
        self._taken, self._tables = set(self._graph.nodes), dict[int, str]()

    def variants(self, node: Message) -> list[_Variant]:
        """Those for inference whose arguments and results are plain tensors. The nearest to the defaults is first."""
        holder = getattr(node, node.WhichOneof("kind"))
        names, defaults = _parameters(holder.function_spec)
        found = []
        for function in getattr(holder, "concrete_functions", None) or [getattr(holder, "concrete_function_name", "")]:
            if function not in self._signatures or function not in self._objects.concrete_functions:
                continue
            traced, signature = self._objects.concrete_functions[function], self._signatures[function]
            positional, keywords = (_members(x) or {} for x in traced.canonicalized_input_signature.tuple_value.values)
            given = {dict(enumerate(names)).get(int(at), f"args_{at}"): x for at, x in positional.items()} | keywords
            leaves = [leaf for name, value in given.items() for leaf in _leaves(value, name)]
            inputs, results = [x for x in leaves if x.spec], [x for x in _leaves(traced.output_signature) if x.spec]
            settings = {str(x.path[0]): _plain(x.value) for x in leaves if not x.spec}
            settings = {name: x for name, x in settings.items() if x is not None and x != defaults.get(name, ...)}
            optional = {x.path[0] for x in inputs if x.spec and not x.spec.shape.dim and x.spec.dtype in _NUMBER_FIELDS}
            numbers = {name: x for name, x in defaults.items() if name in optional and isinstance(x, int | float)}
            is_whole = len(inputs) + len(traced.bound_inputs) == len(signature.input_arg)
            kinds = {self._objects.nodes[x].WhichOneof("kind") for x in traced.bound_inputs}
            is_bound = kinds <= {"variable", "constant", "resource"}
            if is_whole and is_bound and 0 < len(results) == len(signature.output_arg) and not settings.get("training"):
                found.append(_Variant(function, inputs, numbers, settings))
        return sorted(found, key=lambda x: (sum(map(bool, x.settings.values())), len(x.inputs)))

    def add(self, name: str, variant: _Variant) -> None:
        signature, arguments = self._meta.signature_def[name], []
        for leaf in variant.inputs:
            spec, last = leaf.spec, leaf.path[-1]
            assert spec is not None
            key = last if leaf.path[1:] and isinstance(last, str) else spec.name or "_".join(map(str, leaf.path))
            while key in signature.inputs:
                key += "_"
            default = variant.defaults.get(str(leaf.path[0]))
            node = self._node(f"{name}_{key}", "Placeholder" if default is None else "Const")
            node.attr["dtype"].type = spec.dtype
            arguments.append(node.name)
            if default is None:
                node.attr["shape"].shape.CopyFrom(spec.shape)
                _describe(signature.inputs[key], f"{node.name}:0", spec)
            else:
                node.attr["value"].tensor.dtype = spec.dtype
                getattr(node.attr["value"].tensor, _NUMBER_FIELDS[spec.dtype]).append(default)
        call = self._call(variant.function, arguments)
        results = [x for x in _leaves(self._objects.concrete_functions[variant.function].output_signature) if x.spec]
        for index, leaf in enumerate(results):
            is_named = any(isinstance(part, str) for part in leaf.path)
            key = "/".join(map(str, leaf.path)) if is_named else f"output_{index}"
            _describe(signature.outputs[key], f"{call}:{index}", leaf.spec)

    def _node(self, wish: str, op: str) -> Message:
        name = re.sub(r"[^A-Za-z0-9_]", "_", wish).lstrip("_")
        while not name or name in self._taken:
            name += "1"
        self._taken.add(name)
        return self._meta.graph_def.node.add(name=name, op=op)

    def _call(self, function: str, arguments: list[str]) -> str:
        captured = [self._captured(x) for x in self._objects.concrete_functions[function].bound_inputs]
        node, signature = self._node("call", "StatefulPartitionedCall"), self._signatures[function]
        node.input.extend([*arguments, *captured])
        node.attr["f"].func.name = function
        for key, side in (("Tin", signature.input_arg), ("Tout", signature.output_arg)):
            node.attr[key].list.SetInParent()
            node.attr[key].list.type.extend(argument.type for argument in side)
        return str(node.name)

    def _captured(self, number: int) -> str:
        node = self._objects.nodes[number]
        if node.HasField("variable"):
            return self._variables[number]
        if node.HasField("constant"):
            return str(node.constant.operation)
        if number not in self._tables:  # a handle of the same name is that of the same table
            maker = self._objects.nodes[_children(node)["_create_resource"]]
            self._tables[number] = self._call(maker.function.concrete_functions[0], [])
        return self._tables[number]

    @cached_property
    def _variables(self) -> dict[int, str]:
        """By object, the handle that the restore op fills from that object's entry in the checkpoint."""
        restore = Function("", self._graph.nodes, [], [], [parse_ref(self._meta.saver_def.restore_op_name)[0]])
        nodes, handles = Program(self._graph).flatten(restore)[0], {}
        for node in (x for x in nodes.values() if x.op == "AssignVariableOp"):
            (handle, _), (reader, index) = (source_of(ref, nodes) for ref in node.inputs)
            if reader.op == "RestoreV2":
                handles[source_of(reader.inputs[1], nodes)[0].attrs["value"].numpy()[index]] = handle.name
        listing = Bundle(self._checkpoint).tensor("_CHECKPOINTABLE_OBJECT_GRAPH").numpy().item()
        stored = schemas.parse("TrackableObjectGraph", dtypes.encode(listing)).nodes
        pairs, pending = {0: 0}, [0]  # the two lists of objects are matched by the names of attributes
        for number in pending:
            theirs = _children(stored[pairs[number]])
            for name, child in _children(self._objects.nodes[number]).items():
                if name in theirs and child not in pairs:
                    pairs[child] = theirs[name]
                    pending.append(child)
        keys = ((number, x.checkpoint_key) for number, own in pairs.items() for x in stored[own].attributes)
        return {number: handles[key] for number, key in keys if key in handles}


def _describe(info: Message, tensor: str, spec: Message) -> None:
    info.name, info.dtype = tensor, spec.dtype
    info.tensor_shape.CopyFrom(spec.shape)
