"""Non-maximum suppression."""

from collections.abc import Callable

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32, INT64
from graphferry.ir.ops.linalg.matrix_steps import any_of
from graphferry.ir.ops.nn.windows import size_of, sizes_of
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.nn.windows import ranked
from graphferry.mappings.from_tf.registry import from_tf

LOWEST_SCORE = float(np.finfo(FLOAT32).min)
_BLANK = -1.0


@from_tf("NonMaxSuppression")
def suppress_v1(b: Builder, boxes: Value, scores: Value, most: Value, *, iou_threshold: float) -> Value:
    return suppress(b, boxes, scores, most, b.constant(iou_threshold))


@from_tf("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(b: Builder, boxes: Value, scores: Value, most: Value, iou: Value, floor: Value | None = None) -> Value:
    boxes, scores = b.Unsqueeze(ranked(b, boxes, 2), [0]), b.Unsqueeze(ranked(b, scores, 1), [0, 1])
    selected = _select(b, boxes, scores, most, iou, b.constant(LOWEST_SCORE) if floor is None else floor)
    return b.cast(b.Gather(selected, 2, axis=1), INT32)


@from_tf("NonMaxSuppressionV4")
def suppress_and_count(
    b: Builder, boxes: Value, scores: Value, most: Value, iou: Value, floor: Value, *, pad_to_max_output_size: bool
) -> list[Value]:
    return counted(b, [suppress(b, boxes, scores, most, iou, floor)], most if pad_to_max_output_size else None)


@from_tf("NonMaxSuppressionV5")
def suppress_softly(
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value,
    iou: Value,
    floor: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool,
) -> list[Value]:
    boxes, scores = ranked(b, boxes, 2), ranked(b, scores, 1)

    def soft() -> list[Value]:
        overlap_with = overlaps_of(b, b.cast(boxes, FLOAT32))

        def decay(index: Value, current: Value) -> Value:
            overlap = overlap_with(index)
            return current * b.cast(b.Exp(-0.5 / b.cast(sigma, FLOAT32) * overlap * overlap), scores.dtype)

        return select_in_turn(b, scores, most, floor, decay)

    def hard() -> list[Value]:
        indices = suppress(b, boxes, scores, most, iou, floor)
        return [indices, b.Gather(scores, indices)]

    return counted(b, b.if_(sigma > 0, soft, hard), most if pad_to_max_output_size else None)


@from_tf("NonMaxSuppressionWithOverlaps")
def suppress_by_table(b: Builder, overlaps: Value, scores: Value, most: Value, limit: Value, floor: Value) -> Value:
    def drop(index: Value, current: Value) -> Value:
        return b.Where(b.Gather(ranked(b, overlaps, 2), index, axis=1) > limit, -np.inf, current)

    return select_in_turn(b, ranked(b, scores, 1), most, floor, drop)[0]


@from_tf("CombinedNonMaxSuppression", limits="equal scores, whose order TensorFlow leaves open, go by class and box")
def suppress_per_class(
    b: Builder,
    boxes: Value,
    scores: Value,
    most_per_class: Value,
    most: Value,
    iou: Value,
    floor: Value,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Value]:
    boxes, scores = ranked(b, boxes, 4), b.move_axis(ranked(b, scores, 3), 2, 1)
    batch, classes, count = b.dims(scores)
    is_shared = boxes.shape[2] == 1
    boxes = b.Squeeze(boxes, [2]) if is_shared else b.move_axis(boxes, 2, 1)
    most_per_class, most = b.cast(most_per_class, INT64), b.cast(most, INT64)
    most = b.Min(most, most_per_class * classes) if pad_per_class else most
    survivors = b.Flatten(surviving_scores(b, boxes, scores, most_per_class, iou, floor), axis=1)
    if (lowest := floor.constant()) is not None and (lowest >= _BLANK).all():
        best, at = b.many("TopK", b.Pad(survivors, [0, 0, 0, most], -np.inf), [most], outputs=2)
        is_valid = is_real = best > -np.inf
        labels = b.cast(at / b.Max(count, 1), FLOAT32)
    else:
        # The slots that a class leaves empty take part in TensorFlow's ranking, with a score and a class of -1.
        kept = b.ReduceSum(b.cast(survivors > -np.inf, INT64), [1])
        blanks = b.Where(b.arange(most) < b.Min(most_per_class, count) * classes - kept, _BLANK, -np.inf)
        best, at = b.many("TopK", b.Concat(survivors, blanks, axis=1), [most], outputs=2)
        is_valid = b.arange(most) < kept
        is_real = is_valid & (at < classes * count)
        labels = b.Where(is_real, b.cast(at / b.Max(count, 1), FLOAT32), _BLANK)
    stored = count if is_shared else b.dim(boxes, 1) * count
    rows = b.Pad(boxes if is_shared else b.reshape(boxes, [batch, stored, 4]), [0, 0, 0, 0, 1, 0])
    at = b.Where(is_real, b.Mod(at, b.Max(stored, 1)), stored)
    chosen = b.GatherElements(rows, b.Expand(b.Unsqueeze(at, [2]), [1, 1, 4]), axis=1)
    return [
        b.Clip(chosen, 0, 1) if clip_boxes else chosen,
        b.Where(is_valid, best, 0),
        b.Where(is_valid, labels, 0),
        b.ReduceSum(b.cast(is_valid, INT32), [1], keepdims=0),
    ]


def _select(b: Builder, boxes: Value, scores: Value, most: Value, iou: Value, floor: Value) -> Value:
    iou, floor = (b.reshape(b.cast(threshold, FLOAT32), [1]) for threshold in (iou, floor))
    return b.NonMaxSuppression(b.cast(boxes, FLOAT32), b.cast(scores, FLOAT32), [most], iou, floor)


def surviving_scores(b: Builder, boxes: Value, scores: Value, most: Value, iou: Value, floor: Value) -> Value:
    """`scores` [batch, classes, count], with -inf for each suppressed box. `boxes` may have an axis of classes."""
    batch, classes, count = sizes_of(b, scores)
    grouped = scores
    if boxes.rank == 4:
        boxes = b.reshape(b.Expand(boxes, [batch, classes, count, 4]), [batch * classes, count, 4])
        grouped = b.reshape(scores, [batch * classes, 1, count])
    selected = _select(b, boxes, grouped, most, iou, floor)
    survivors = b.ScatterND(b.full_like(grouped, -np.inf), selected, b.GatherND(grouped, selected))
    return b.reshape(survivors, [batch, classes, count])


def counted(b: Builder, results: list[Value], length: Value | None) -> list[Value]:
    count = b.dim(results[0], 0)
    if length is not None:
        results = [b.reshape(b.Pad(result, [0, b.cast(length, INT64) - count]), [length]) for result in results]
    return [*results, b.cast(count, INT32)]


def overlaps_of(b: Builder, boxes: Value) -> Callable[[Value], Value]:
    """A function from a box's index to its intersection over union with every box."""
    corners = b.narrow(boxes, 1, 0, 2), b.narrow(boxes, 1, 2, 4)
    low, high = b.Min(*corners), b.Max(*corners)

    def area(sides: Value) -> Value:
        return b.Gather(sides, 0, axis=1) * b.Gather(sides, 1, axis=1)

    areas = area(high - low)

    def overlap_with(index: Value) -> Value:
        shared = area(b.Max(b.Min(high, b.Gather(high, index)) - b.Max(low, b.Gather(low, index)), 0))
        return b.Where(shared > 0, shared / (areas + b.Gather(areas, index) - shared), 0)

    return overlap_with


def select_in_turn(
    b: Builder, scores: Value, most: Value, floor: Value, rescore: Callable[[Value, Value], Value]
) -> list[Value]:
    """Take the best box, let `rescore(index, scores)` lower the rest, and repeat. Gives indices and scores."""
    positions = b.arange(size_of(b, scores, 0))

    def take(_turn: Value, _again: Value, current: Value, is_open: Value) -> list[Value]:
        # A negative score rises as it decays, but keeps its place in TensorFlow's queue.
        index = b.ArgMax(b.Where(is_open, b.Min(current, scores), -np.inf), keepdims=0)
        lowered = rescore(index, current)
        is_open = is_open & (lowered > floor) & ~b.Equal(positions, index)
        return [any_of(b, is_open), lowered, is_open, b.cast(index, INT32), b.Gather(current, index)]

    return b.loop(b.cast(most, INT64), any_of(b, scores > floor), [scores, scores > floor], take)[2:]
