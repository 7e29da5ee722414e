"""What holds of every graph between passes."""

from graphferry.ir.types import TensorType


def check_invariants(graph):
    defined = {*graph.inputs, *graph.captures}
    assert len(defined) == len(graph.inputs) + len(graph.captures), "a value is a parameter twice"
    assert len(graph.sink.inputs) == len(graph.outputs)
    for node in (*graph.nodes, graph.sink):
        assert node.graph is graph, f"{node!r} belongs to another graph"
        for value in filter(None, node.inputs):
            if value.is_literal:
                assert value.tensor is not None and value.producer is None, f"the constant {value!r} has no content"
            else:
                assert value in defined, f"{node!r} uses {value!r} before it is computed, or from another scope"
            assert node in value.users, f"{value!r} does not know its user {node!r}"
        for value in node.outputs:
            assert value.producer is node and value.graph is graph, f"{value!r} does not know its producer {node!r}"
        defined.update(node.outputs)
        for body in node.bodies().values():
            _check_same_dtypes(body.graph.captures, body.captured)
            check_invariants(body.graph)
    _check_same_dtypes(graph.outputs, graph.results)


def _check_same_dtypes(stand_ins, values):
    for stand_in, value in zip(stand_ins, values, strict=True):
        if isinstance(stand_in.type, TensorType) and isinstance(value.type, TensorType):
            assert stand_in.dtype == value.dtype, f"{stand_in!r} stands for {value!r}"
