"""Replaces computations on constants by their results, unless that would make the model larger."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL
from graphferry.ir.evaluation import SMALL
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import ANY_OP, Replacement, Rules
from graphferry.ir.value import Value

FOLDING = Rules("fold constants")
_SLACK_BYTES = 16 * SMALL


@FOLDING.rule(ANY_OP)
def fold_constants(b: Builder, node: Node) -> Replacement:
    inputs = [value for value in node.inputs if value is not None]
    if node.subgraphs or any(value.tensor is None for value in inputs):
        return None
    # The inputs may have become constant since the node was made.
    results = node.outputs if node.output.tensor is not None else b.repeat(node, node.inputs)
    tensors = [result.tensor for result in results if result.tensor is not None]
    if len(tensors) < len(results):
        return None
    stored = sum(tensor.nbytes for tensor, output in zip(tensors, node.outputs, strict=True) if output.users)
    freed = sum(_stored_bytes(value) for value in set(inputs) if value.only_user is node)
    if stored > freed + _SLACK_BYTES:
        return None
    weight = max((value for value in inputs if value.name), key=_stored_bytes, default=None)
    return [b.constant(tensor, name=weight.name if weight and tensor.dtype != BOOL else None) for tensor in tensors]


def _stored_bytes(value: Value) -> int:
    return value.tensor.nbytes if value.is_literal and value.tensor is not None else 0
