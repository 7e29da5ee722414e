"""The size of the blocks in which ONNX Runtime keeps channels. It depends on the processor, and no file states it."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from onnx import AttributeProto

from graphferry.formats.onnx.records import Attribute, GraphRecord, NodeRecord
from graphferry.ir.tensors import Tensor
from graphferry.mappings.onnx_runtime.registry import BLOCKED

_FILTERS_MEASURED = 12
_SIGMAS = 4.5
_USUAL = 8  # and not this machine's size, so that a file converts alike everywhere


def local_block_size() -> int:
    return 16 if np._core._multiarray_umath.__cpu_features__.get("AVX512F") else 8  # type: ignore[attr-defined]


def mark_block_size(graph: GraphRecord) -> tuple[int | None, list[str]]:
    """Give each blocked node the attribute `block`. Returns that size, and notes."""
    found = list(_blocked_nodes(graph))
    if not found:
        return None, []
    filters = [w for node, w in found if w is not None and len(w.shape) == 4 and w.size]
    shown = 8 if any(w.shape[0] % 16 for w in filters) else _shown_by_weights(filters)
    for node, _ in found:
        node.attrs["block"] = Attribute(AttributeProto.INT, shown or _USUAL)
    note = (
        "ONNX Runtime saved this model for one kind of processor, and its weights do not show which. It was read as for"
        " one without AVX-512. If it was saved on one with AVX-512, the result is wrong: convert the original."
    )
    return shown or _USUAL, [note] * (shown is None)


def _blocked_nodes(graph: GraphRecord) -> Iterator[tuple[NodeRecord, Tensor | None]]:
    """Each with its filter, if it has one."""
    for node in graph.nodes:
        if node.domain == BLOCKED:
            yield node, graph.constants.get(node.inputs[1]) if node.inputs[1:] else None
        for body in node.subgraphs:
            yield from _blocked_nodes(body)


def _shown_by_weights(filters: Sequence[Tensor]) -> int | None:
    """Output channels differ in magnitude, from training or from padding with zeros. The right size keeps them apart.

    Take the weights of 16 channels as rows of 8. Blocks of 8 put two channels in the two halves of a column, and
    blocks of 16 in its even and odd rows.
    """
    contrasts, count = {8: 1e-30, 16: 1e-30}, 0
    for w in islice((w for w in filters if w.size > 2 * w.shape[0]), _FILTERS_MEASURED):
        rows = np.abs(w.numpy().astype(np.float32)).reshape(w.shape[0] // 16, -1, 8)
        rows = rows - rows.mean(2, keepdims=True)
        half = rows.shape[1] // 2
        for block, difference in ((8, rows[:, :half] - rows[:, half:]), (16, rows[:, ::2] - rows[:, 1::2])):
            contrasts[block] += float(np.square(difference.mean(1)).sum() * half / (rows.var() or 1))
        count += 7 * len(rows)
    evidence = math.log(contrasts[16] / contrasts[8])  # by chance it has a deviation of 2 / sqrt(count)
    is_clear = count and abs(evidence) > max(math.log(2), _SIGMAS * 2 / math.sqrt(count))
    return (16 if evidence > 0 else 8) if is_clear else None
