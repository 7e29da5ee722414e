"""Losses, and decoding for connectionist temporal classification."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.nn.windows import ranked
from graphferry.mappings.from_tf.registry import from_tf


@from_tf("L2Loss")
def l2_loss(b: Builder, x: Value) -> Value:
    return b.ReduceSum(x * x * 0.5, keepdims=0)


@from_tf("SoftmaxCrossEntropyWithLogits")
def cross_entropy(b: Builder, logits: Value, labels: Value) -> tuple[Value, Value]:
    logits = b.Expand(logits, b.Shape(labels))
    return b.ReduceSum(labels * -b.LogSoftmax(logits), [1], keepdims=0), b.Softmax(logits) - labels


@from_tf("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(b: Builder, logits: Value, labels: Value) -> tuple[Value, Value]:
    logits, labels = ranked(b, logits, 2), b.Unsqueeze(b.cast(ranked(b, labels, 1), INT64), [1])
    loss = -b.Squeeze(b.GatherElements(b.LogSoftmax(logits), labels, axis=1), [1])
    return loss, b.Softmax(logits) - b.cast(b.Equal(labels, b.arange(b.dim(logits, 1))), logits.dtype)


@from_tf("CTCGreedyDecoder")
def ctc_greedy_decode(
    b: Builder, logits: Value, lengths: Value, *, merge_repeated: bool, blank_index: int
) -> list[Value]:
    logits = b.move_axis(ranked(b, logits, 3), 1, 0)
    batch, steps, classes = b.dims(logits)
    is_live = b.arange(steps) < b.Unsqueeze(b.cast(ranked(b, lengths, 1), INT64), [1])
    labels = b.ArgMax(logits, axis=2, keepdims=0)
    is_kept = is_live & ~b.Equal(labels, classes + blank_index if blank_index < 0 else blank_index)
    if merge_repeated:
        is_kept = is_kept & ~b.Equal(labels, b.narrow(b.Pad(labels, [0, 1, 0, 0], -1), 1, 0, steps))
    counts, kept = b.CumSum(b.cast(is_kept, INT64), 1), b.Transpose(b.NonZero(is_kept))
    indices = b.stack([b.Gather(kept, 0, axis=1), b.GatherND(counts, kept) - 1], axis=1)
    cost = -b.ReduceSum(b.Where(is_live, b.ReduceMax(logits, [2], keepdims=0), 0), [1])
    return [indices, b.GatherND(labels, kept), b.vector([batch, b.Max(b.ReduceMax(counts, keepdims=0), 0)]), cost]


@from_tf("CTCBeamSearchDecoder")
def ctc_beam_decode(
    b: Builder, logits: Value, lengths: Value, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> list[Value]:
    attrs = {"width": beam_width, "paths": top_paths, "merges": merge_repeated}
    padded, scores = b.emit("CtcBeamSearch", [ranked(b, logits, 3), lengths], attrs, 2)
    paths = [b.Gather(padded, path) for path in range(top_paths)]
    indices = [b.Transpose(b.NonZero(labels >= 0)) for labels in paths]
    longest = [b.ReduceMax(b.vector([b.Gather(at, 1, axis=1), -1])) + 1 for at in indices]
    return [*indices, *map(b.GatherND, paths, indices), *(b.vector([b.dim(padded, 1), n]) for n in longest), scores]
