"""The object graph that `tf.saved_model.load` rebuilds, and its twin in the checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphferry.formats.tf.dtypes import to_tf
from graphferry.formats.tf.graph_writer import set_shape
from graphferry.formats.tf.schemas import Message, message_class
from graphferry.formats.tf.tensors import Shape
from graphferry.ir.dtypes import DType
from graphferry.ir.tensors import Tensor

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
SIGNATURE = "serving_default"


class SavedVariable(NamedTuple):
    name: str
    tensor: Tensor
    is_trainable: bool


class Spec(NamedTuple):
    """An input or output of the model."""

    name: str
    dtype: DType
    shape: Shape | None


class Endpoint(NamedTuple):
    """A function of the library as Python calls it. It takes the variables after its own arguments."""

    function: str
    arguments: Any  # lists and dicts of Spec
    results: Any


def checkpoint_key(index: int) -> str:
    return f"variables/{index}/.ATTRIBUTES/VARIABLE_VALUE"


class ObjectGraph:
    """A root with `variables`, `trainable_variables`, `signatures` and the function `serve`."""

    def __init__(
        self, variables: Sequence[SavedVariable], serve: Sequence[Endpoint], signature: Endpoint, aliases: Sequence[str]
    ) -> None:
        """`signature` takes keywords; `aliases` are the names by which it also takes them, in the same order."""
        self.saved = message_class("SavedObjectGraph")()
        self.checkpointed = message_class("TrackableObjectGraph")()
        root = self._add_object("_generic_user_object", {})
        self._variables = [self._add_variable(index, variable) for index, variable in enumerate(variables)]
        trainable = [node for node, variable in zip(self._variables, variables, strict=True) if variable.is_trainable]
        children = {
            "variables": self._add_list(self._variables),
            "trainable_variables": self._add_list(trainable),
            "serve": self._add_function(serve),
            "signatures": self._add_object("signature_map", {SIGNATURE: self._add_signature(signature, aliases)}),
        }
        self._link(root, children)

    def _add(self, **kind: Any) -> int:
        self.saved.nodes.add(**kind)
        self.checkpointed.nodes.add()
        return len(self.saved.nodes) - 1

    def _link(self, parent: int, children: Mapping[str, int]) -> None:
        for graph in (self.saved, self.checkpointed):
            for name, child in children.items():
                graph.nodes[parent].children.add(node_id=child, local_name=name)

    def _add_object(self, identifier: str, children: Mapping[str, int]) -> int:
        node = self._add(user_object={"identifier": identifier, "version": {"producer": 1, "min_consumer": 1}})
        self._link(node, children)
        return node

    def _add_list(self, items: Sequence[int]) -> int:
        return self._add_object("trackable_list_wrapper", {str(index): item for index, item in enumerate(items)})

    def _add_variable(self, index: int, variable: SavedVariable) -> int:
        name, tensor, is_trainable = variable
        node = self._add(variable={"name": name, "dtype": to_tf(tensor.dtype), "trainable": is_trainable})
        set_shape(self.saved.nodes[node].variable.shape, tensor.shape)
        attributes = self.checkpointed.nodes[node].attributes
        attributes.add(name="VARIABLE_VALUE", full_name=name, checkpoint_key=checkpoint_key(index))
        return node

    def _add_function(self, forms: Sequence[Endpoint]) -> int:
        node = self._add(function={"concrete_functions": [form.function for form in forms]})
        parameters = [] if forms[0].arguments == [] else ["inputs"]
        _set_parameters(self.saved.nodes[node].function.function_spec, args=parameters, kwonlyargs=[])
        for form in forms:
            self._describe(form, ((form.arguments,) if parameters else (), {}))
        return node

    def _add_signature(self, endpoint: Endpoint, aliases: Sequence[str]) -> int:
        node = self._add(bare_concrete_function={"concrete_function_name": endpoint.function})
        proto = self.saved.nodes[node].bare_concrete_function
        proto.argument_keywords.extend(aliases)
        proto.allowed_positional_arguments = int(len(aliases) == 1)
        _set_parameters(proto.function_spec, args=[], kwonlyargs=list(endpoint.arguments))
        self._describe(endpoint, ((), endpoint.arguments))
        return node

    def _describe(self, endpoint: Endpoint, call: tuple[tuple[Any, ...], dict[str, Any]]) -> None:
        proto = self.saved.concrete_functions[endpoint.function]
        proto.bound_inputs.extend(self._variables)
        _set_structure(proto.canonicalized_input_signature, call)
        _set_structure(proto.output_signature, endpoint.results)


def _set_parameters(proto: Message, *, args: list[str], kwonlyargs: list[str]) -> None:
    """The fields of `inspect.FullArgSpec`."""
    fields: dict[str, Any] = {"args": args, "varargs": None, "varkw": None, "defaults": None}
    fields |= {"kwonlyargs": kwonlyargs, "kwonlydefaults": None, "annotations": {}}
    record = proto.fullargspec.named_tuple_value
    record.name = "FullArgSpec"
    for key, value in fields.items():
        _set_structure(record.values.add(key=key).value, value)
    _set_structure(proto.input_signature, None)


def _set_structure(proto: Message, value: Any) -> None:
    if value is None:
        proto.none_value.SetInParent()
    elif isinstance(value, str):
        proto.string_value = value
    elif isinstance(value, Spec):
        proto.tensor_spec_value.name, proto.tensor_spec_value.dtype = value.name, to_tf(value.dtype)
        set_shape(proto.tensor_spec_value.shape, value.shape)
    elif isinstance(value, dict):
        proto.dict_value.SetInParent()
        for key, item in value.items():
            _set_structure(proto.dict_value.fields[key], item)
    else:
        items = proto.list_value if isinstance(value, list) else proto.tuple_value
        items.SetInParent()
        for item in value:
            _set_structure(items.values.add(), item)
