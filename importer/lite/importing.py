"""Import one signature, or one cut, of a TensorFlow Lite model."""

from graphferry.formats.attachments import attachments_of
from graphferry.formats.lite.records import LiteModel
from graphferry.formats.options import Reading
from graphferry.importer.lite.boundary import LiteBoundary, Spec, find_boundary, input_specs
from graphferry.importer.lite.program import LiteProgram, options_of
from graphferry.importer.lite.translator import LiteTranslator, Values, mapper_of
from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Origin
from graphferry.ir.value import Value


def import_lite(model: LiteModel, reading: Reading) -> Graph:
    program, shapes = LiteProgram(model), reading.shapes or {}
    boundary = find_boundary(program, reading)
    specs, is_as_declared = input_specs(program, boundary, shapes)
    try:
        graph = _build(program, boundary, specs, reading, is_as_declared)
    except Unsupported:  # only now, as an op in a branch that is never taken does no harm
        if not reading.keep_unknown:
            _refuse_unmapped(program, boundary)
        raise
    if len({dim for _, shape in specs.values() for dim in shape or () if isinstance(dim, str)}) > 1:
        from graphferry.importer.tf.input_types import unify_dims

        if (unified := unify_dims(graph, specs, shapes)) != specs:
            graph = _build(program, boundary, unified, reading, is_as_declared)
    graph.name = boundary.signature or model.subgraphs[boundary.subgraph].name or graph.name
    if not (reading.inputs or reading.outputs or reading.state or boundary.subgraph):  # they describe that interface
        graph.metadata["lite"] = attachments_of(model)
    return graph


def _build(
    program: LiteProgram, boundary: LiteBoundary, specs: dict[str, Spec], reading: Reading, is_as_declared: bool
) -> Graph:
    subgraph, operators = boundary.subgraph, boundary.operators
    with Builder() as b:
        translator = LiteTranslator(b, program, reading.keep_unknown, is_as_declared)
        values: Values = {}
        for name, index in boundary.inputs.items():
            values[index] = b.input(name, *specs[name])
            values[index].origin = program.names(subgraph)[index]
        initialisers = (x for _, x in program.walk(subgraph, operators) if x.op == "CALL_ONCE" and x.options)
        for index in dict.fromkeys(options_of(x).get("init_subgraph_index", 0) for x in initialisers):
            with b.at(Origin("CALL_ONCE()", "CALL_ONCE")):
                translator.call(index, "CALL_ONCE()/init/")
        state = translator.state.open(subgraph, operators, tensors=reading.state)
        results = translator.run(subgraph, operators, values, list(boundary.outputs.values()))
        for name, result in zip(boundary.outputs, results, strict=True):
            if not isinstance(result, Value):
                raise Unsupported(f"{name!r} cannot be an output: it is a handle or a list, not a tensor")
            b.output(name, result)
        if state:
            from graphferry.importer.tf.lasting_state import drop_state, expose_state

            (expose_state if reading.state else drop_state)(b, state)
        if reading.state:  # for LiteRT to be given the same
            b.graph.metadata["lite_state"] = {x.name: translator.state.place_of(each) for each, (x,) in state.items()}
        if not reading.state and translator.state.has_variable_tensors:
            b.note("Recurrent ops start each call from zero, as LiteRT does after a reset. To carry on, pass --state.")
    if translator.is_hybrid:
        b.graph.metadata["dynamic_range"] = True
    return b.graph


def _refuse_unmapped(program: LiteProgram, boundary: LiteBoundary) -> None:
    from graphferry.importer.lite.custom import is_tensorflow_op
    from graphferry.importer.tf.unsupported import UnsupportedOps

    ops: dict[str, list[str]] = {}
    for subgraph, operator in program.walk(boundary.subgraph, boundary.operators):
        if mapper_of(operator) is None and not is_tensorflow_op(operator):
            ops.setdefault(operator.op, []).append(program.node_name(subgraph, operator))
    if ops:
        raise UnsupportedOps(ops) from None
