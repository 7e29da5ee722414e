"""Variables, tables, and the variable tensors of fused recurrent ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from graphferry.formats.lite.records import DTYPES, LiteOperator
from graphferry.importer.lite.program import Key, LiteProgram, callees_of, key_of, options_of
from graphferry.importer.lite.tensors import declared_shape, dtype_of, grid_of
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.types import tensor_type
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.grids import VariableTensor
from graphferry.mappings.from_tf.state.resources import LookupTable, Resource, Variable

Build = Callable[[list[Any], dict[str, Any]], list[Any]]  # from an operator's operands and options
_LARGEST_STATE = 1 << 31  # bytes


class LiteVariable(Variable):
    MISSING = ("the variable {} is read before it has a value", "Export the model with its variables' values.")


class LiteState:
    def __init__(self, b: Builder, program: LiteProgram) -> None:
        self._b, self._program = b, program
        self._resources: dict[Key, Resource] = {}
        self._tensors: dict[tuple[int, int], VariableTensor] = {}

    @property
    def has_variable_tensors(self) -> bool:
        return bool(self._tensors)

    def resource(self, handle: LiteOperator) -> Resource:
        key, options = key_of(handle), options_of(handle)
        assert key is not None
        if len(key) > 1:
            return self._variable(key)
        if key not in self._resources:
            dtypes = DTYPES[options["key_dtype"]], DTYPES[options["value_dtype"]]
            self._resources[key] = LookupTable(f"table_{key[0]}", *dtypes, ())
        return self._resources[key]

    def _variable(self, key: Key) -> Variable:
        """It takes the dtype of what it is given."""
        variable = self._resources.setdefault(key, LiteVariable(key[1] or "variable", FLOAT32, None, is_ref=False))
        assert isinstance(variable, Variable)
        return variable

    def variable_tensor(self, subgraph: int, index: int, *, is_nested: bool = False) -> VariableTensor:
        """It starts from zero."""
        graph, name = self._program.model.subgraphs[subgraph], self._program.names(subgraph)[index]
        if is_nested:
            cause = f"a recurrent op inside a loop or a branch keeps state from one call to the next, in {name!r}"
            raise Unsupported(cause, remedy="Export the model with that layer unrolled.")
        if (subgraph, index) not in self._tensors:
            tensor = graph.tensors[index]
            type = tensor_type(dtype_of(tensor), tensor.shape)
            if type.dtype.kind not in "iuf" or math.prod(tensor.shape) * type.dtype.itemsize > _LARGEST_STATE:
                raise InvalidModel(f"the variable tensor {name!r} cannot be {type}")
            made = VariableTensor(name, type.dtype, tuple(tensor.shape), grid_of(graph, tensor))
            made.reset(self._b)
            self._tensors[subgraph, index] = made
        return self._tensors[subgraph, index]

    def open(self, subgraph: int, operators: Sequence[LiteOperator], *, tensors: bool) -> dict[Resource, list[Value]]:
        """Make what `operators` change start from inputs of the graph, and return those."""
        program, graph = self._program, self._program.model.subgraphs[subgraph]
        changed: list[Variable] = []
        if tensors:
            used = dict.fromkeys(index for operator in operators for index in operator.inputs if index >= 0)
            changed += [self.variable_tensor(subgraph, index) for index in used if graph.tensors[index].is_variable]
        reached = [subgraph, *program.reached(operators, initialisers=False)]
        for key in program.written(reached):
            changed.append(variable := self._variable(key))
            self._declare(variable, key, reached)
        for variable in changed:
            variable.content = (self._b.typed_input(variable.name, variable.types()[0]),)
        return {variable: [variable.value] for variable in changed}

    def place_of(self, resource: Resource) -> int | Key:
        """A variable tensor's index, or a variable's key."""
        places: dict[Resource, int | Key] = {each: key for key, each in self._resources.items()}
        places.update((each, index) for (_, index), each in self._tensors.items())
        return places[resource]

    def _declare(self, variable: Variable, key: Key, subgraphs: Sequence[int]) -> None:
        """Give it a type that holds for its first value, and for all that are assigned later."""
        shapes: list[Sequence[Any] | None] = [] if variable.content is None else [variable.value.static_shape]
        for graph in (self._program.model.subgraphs[index] for index in subgraphs):
            handles = {tensor for operator in graph.operators if key_of(operator) == key for tensor in operator.outputs}
            for operator in graph.operators:
                if operator.op == "ASSIGN_VARIABLE" and len(operator.inputs) > 1 and operator.inputs[0] in handles:
                    assigned = graph.tensors[operator.inputs[1]]
                    variable.dtype = dtype_of(assigned)
                    shapes.append(declared_shape(assigned))
        known = [shape for shape in shapes if shape is not None]
        if known and len({len(shape) for shape in known}) == 1:
            variable.shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known, strict=True))

    def carried_through(
        self, operator: LiteOperator, operands: list[Any], options: dict[str, Any], build: Build
    ) -> list[Any]:
        """The variables that its subgraphs change become further inputs and outputs: a mapper sees pure functions."""
        variables = [self._variable(key) for key in self._program.written_inside(operator)]
        if not variables:
            return build(operands, options)

        def unload(values: Sequence[Any]) -> list[Any]:
            for variable, value in zip(variables, values[-len(variables) :], strict=True):
                variable.content = (value,)
            return list(values[: -len(variables)])

        def carrying(function: Any, is_condition: bool) -> Any:
            if not callable(function):
                return [carrying(each, is_condition) for each in function]

            def call(*arguments: Any) -> list[Any]:
                results, state = function(*unload(arguments)), [variable.value for variable in variables]
                if is_condition and any(x is not y for x, y in zip(state, arguments[-len(state) :], strict=True)):
                    raise Unsupported("a variable is changed by a loop's condition")
                return results if is_condition else [*results, *state]

            return call

        extended = {key: carrying(options[key], key == "cond_subgraph") for key in callees_of(operator)}
        return unload(build([*operands, *(variable.value for variable in variables)], options | extended))
