"""Hand the operators of a subgraph to their mappers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from graphferry.formats.lite.records import DTYPES, OMITTED, LiteOperator, LiteSubgraph
from graphferry.importer.lite.program import LiteProgram, callees_of, key_of, options_of
from graphferry.importer.lite.state import LiteState
from graphferry.importer.lite.tensors import as_signed, bias_grid, constant_of, declared_shape, grid_of
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, is_float, is_integer
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.graph import Node, Origin
from graphferry.ir.ops.nn.recurrent_cells import FAMILIES
from graphferry.ir.progress import tracked
from graphferry.ir.ranks import at_any_rank
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.grids import LiteGrid, VariableTensor
from graphferry.mappings.from_lite.registry import LITE_MAPPERS, LiteMapper, Operands

Values = dict[int, Any]  # by tensor: a value as it is stored, a resource, or what else a mapper gave
_DEEPEST_CALLS = 48
_TRACES_PER_OPERATOR, _SPARE_TRACES = 32, 20_000  # a loop's body is traced until its types settle


def mapper_of(operator: LiteOperator) -> LiteMapper | None:
    """A custom op may be called like a builtin, but only builtins have names in capitals here."""
    return None if operator.is_custom and operator.op.isupper() else LITE_MAPPERS.get(operator.op)


class LiteTranslator:
    def __init__(self, b: Builder, program: LiteProgram, keep_unknown: str | None, trusts_shapes: bool) -> None:
        """`trusts_shapes` is false if the inputs have other shapes than those that the file's were inferred from."""
        self.b, self.program, self.state = b, program, LiteState(b, program)
        self._keep_unknown, self._trusts_shapes = keep_unknown, trusts_shapes
        self.is_hybrid = False  # whether a layer has quantised weights, and floats around it
        self._calls: list[int] = []
        operators = sum(len(graph.operators) for graph in program.model.subgraphs)
        self._traces_left = _TRACES_PER_OPERATOR * operators + _SPARE_TRACES

    def call(self, subgraph: int, prefix: str, *arguments: Any) -> list[Any]:
        graph = self.program.model.subgraphs[subgraph]
        if subgraph in self._calls or len(self._calls) >= _DEEPEST_CALLS:
            raise Unsupported(f"its subgraphs call themselves, or are nested more than {_DEEPEST_CALLS} deep")
        if len(arguments) != len(graph.inputs):
            raise InvalidModel(f"subgraph {subgraph} takes {len(graph.inputs)} inputs, not {len(arguments)}")
        operators = self.program.needed(subgraph, set(graph.inputs), graph.outputs)
        self._traces_left -= len(operators) + 1
        if self._traces_left < 0:
            raise Unsupported(f"its subgraphs expand to more than {_TRACES_PER_OPERATOR} times its operators")
        self._calls.append(subgraph)
        try:
            return self.run(subgraph, operators, dict(zip(graph.inputs, arguments, strict=True)), graph.outputs, prefix)
        finally:
            self._calls.pop()

    def run(
        self, subgraph: int, operators: Sequence[LiteOperator], values: Values, wanted: Sequence[int], prefix: str = ""
    ) -> list[Any]:
        graph, names, given = self.program.model.subgraphs[subgraph], self.program.names(subgraph), set(values)
        for operator in tracked("Reading nodes", operators):
            name = prefix + self.program.node_name(subgraph, operator)
            with self.b.at(Origin(name, operator.op)):
                inputs = [self._fetch(subgraph, values, index) for index in operator.inputs]
                results = self._map(graph, operator, inputs, name)
            for index, result in zip(operator.outputs, results, strict=True):
                if isinstance(result, Value) and index != OMITTED:
                    result.origin = result.origin or prefix + names[index]
                    self._refine(result, graph, index)
                if index not in given:
                    values[index] = result
        return [_as_read(self._fetch(subgraph, values, index)) for index in wanted]

    def _fetch(self, subgraph: int, values: Values, index: int) -> Any:
        if index != OMITTED and index not in values:
            tensor, name = self.program.model.subgraphs[subgraph].tensors[index], self.program.names(subgraph)[index]
            if tensor.is_variable:
                values[index] = self.state.variable_tensor(subgraph, index, is_nested=bool(self._calls))
            elif (constant := constant_of(self.b, tensor, name)) is not None:
                values[index] = constant
                constant.origin = None if self._calls else name
            else:
                raise InvalidModel(f"dangling input: the tensor {name!r} has no content, and nothing before makes it")
        return values.get(index) if index != OMITTED else None

    def _refine(self, result: Value, graph: LiteSubgraph, index: int) -> None:
        """Old converters marked no dim as dynamic, and wrote no signatures either."""
        tensor = graph.tensors[index]
        is_sure = tensor.shape_signature is not None or (self.program.model.signatures and tensor.shape)
        if is_sure and self._trusts_shapes and not self._calls and result.producer is not None:
            result.refine(declared_shape(tensor))

    def _map(self, graph: LiteSubgraph, operator: LiteOperator, inputs: list[Any], name: str) -> list[Any]:
        if (mapper := mapper_of(operator)) is None:
            from graphferry.importer.lite.custom import map_foreign

            operands = list(map(_as_read, inputs))
            results = map_foreign(self.b, graph, operator, operands, self._keep_unknown)
        else:
            results = self._apply(mapper, graph, operator, inputs, self._options(graph, operator, name))
        if len(results) < len(operator.outputs):
            raise InvalidModel(f"{operator.op} gives {len(results)} outputs, not {len(operator.outputs)}")
        results = results[: len(operator.outputs)]
        for result, index in zip(results, operator.outputs, strict=True):
            declared = DTYPES.get(graph.tensors[index].type)
            if isinstance(result, Value) and index != OMITTED and declared is not None and result.dtype != declared:
                raise InvalidModel(f"it gives {result.dtype}, but {graph.tensors[index].name!r} is {declared}")
        return results

    def _options(self, graph: LiteSubgraph, operator: LiteOperator, name: str) -> dict[str, Any]:
        options = dict(options_of(operator))
        if self.program.called(operator):
            for key, callee in callees_of(operator).items():
                bound = [
                    partial(self.call, index, f"{name}/{key.partition('_')[0]}{place or ''}/")
                    for place, index in enumerate([callee] if isinstance(callee, int) else callee)
                ]
                options[key] = bound[0] if isinstance(callee, int) else bound
        if "cond_subgraph" in options:
            body = self.program.model.subgraphs[options["body_subgraph_index"]]
            options["unchanged"] = {at for at, x in enumerate(body.inputs) if x in body.outputs[at : at + 1]}
        if key_of(operator):
            options["resource"] = self.state.resource(operator)
        if operator.is_custom:
            options |= _custom_options(operator)
        options["intermediates"] = [grid_of(graph, graph.tensors[x]) for x in operator.intermediates if x != OMITTED]
        return options

    def _apply(
        self,
        mapper: LiteMapper,
        graph: LiteSubgraph,
        operator: LiteOperator,
        inputs: list[Any],
        options: dict[str, Any],
    ) -> list[Any]:
        b = self.b
        taken, given = _grids(mapper, graph, operator)
        outputs = [graph.tensors[index].type for index in operator.outputs]
        dtypes = [FLOAT32 if grid else DTYPES.get(type) for grid, type in zip(given, outputs, strict=True)]
        shapes = [graph.tensors[index].shape for index in operator.outputs]
        # Such a kernel rounds its input to 8 bits as it runs.
        is_hybrid = mapper.takes.has_weights and not any(given) and any(taken)
        operands: list[Any] = []
        for x, grid in zip(inputs, taken, strict=True):
            if isinstance(x, VariableTensor) and mapper.takes is Operands.STATE:
                operands.append(x)
                continue
            x = _as_read(x)
            x, grid = as_signed(b, x, grid) if grid and is_hybrid else (x, grid)
            is_narrow_float = isinstance(x, Value) and is_float(x.dtype) and x.dtype.itemsize < 4
            is_widened = is_narrow_float and mapper.takes.has_weights and dtypes[:1] == [FLOAT32]
            operands.append(grid.reals(b, x) if grid else b.cast(x, FLOAT32) if is_widened else x)

        def build(operands: list[Any], options: dict[str, Any] = options) -> list[Any]:
            return mapper(b, operands, options, op=operator.op, dtypes=dtypes, shapes=shapes)

        if callees_of(operator):
            return self.state.carried_through(operator, operands, options, build)
        created: list[Node] = []
        b.created = created if is_hybrid else None
        results = at_any_rank(b, operands, build)
        b.created = None
        for node in (node for node in created if has_trait(node.op, Trait.LAYER) or node.op in FAMILIES):
            node.metadata, self.is_hybrid = {"rounds_input": True}, True
        return [grid.levels(b, y) if grid else y for y, grid in zip(results, given, strict=False)]


def _custom_options(operator: LiteOperator) -> dict[str, Any]:
    mapper = mapper_of(operator)
    if mapper is not None and "raw_options" in (mapper.rule.keywords or ()):
        return {"raw_options": operator.custom_options}
    from graphferry.formats.lite.custom_options import option_map

    return option_map(operator.custom_options)


def _as_read(x: Any) -> Any:
    return x.value if isinstance(x, VariableTensor) else x


def _grids(mapper: LiteMapper, graph: LiteSubgraph, operator: LiteOperator) -> list[list[LiteGrid | None]]:
    """Those of the inputs and of the outputs that the mapper is to see as real numbers."""
    sides = [[None if x == OMITTED else graph.tensors[x] for x in side] for side in (operator.inputs, operator.outputs)]
    grids = [[None if x is None else grid_of(graph, x) for x in side] for side in sides]
    narrow = [grid for side in grids for grid in side if grid and grid.dtype.itemsize < 4]
    is_real = bool(narrow) and mapper.takes is not Operands.LEVELS
    if is_real and mapper.takes is Operands.COPIES:
        pairs = (pair for side in zip(sides, grids, strict=True) for pair in zip(*side, strict=True))
        is_real = all(narrow[0].is_like(grid) for x, grid in pairs if x and DTYPES.get(x.type) == narrow[0].dtype)
        grids = [[grid if narrow[0].is_like(grid) else None for grid in side] for side in grids]
    if not is_real:
        return [[None] * len(side) for side in sides]
    if mapper.layer is not None and len(sides[0]) > max(mapper.layer):
        x, weights, bias = grids[0][mapper.layer[0]], grids[0][mapper.layer[1]], sides[0][mapper.layer[2]]
        if x and weights and bias and not weights.block_size and is_integer(DTYPES.get(bias.type, FLOAT32)):
            grids[0][mapper.layer[2]] = bias_grid(x, weights, DTYPES[bias.type])
    return grids
