"""Non-maximum suppression, and the last op of the Object Detection API's models."""

from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32, INT64
from graphferry.ir.errors import ShapeMismatch
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.registry import from_lite
from graphferry.mappings.from_tf.images.suppression import (
    counted,
    overlaps_of,
    select_in_turn,
    suppress,
    surviving_scores,
)
from graphferry.mappings.from_tf.nn.windows import fixed_size, ranked


@from_lite("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress_boxes(
    b: Builder, boxes: Value, scores: Value, most: Value, iou: Value, floor: Value, sigma: Value | None = None
) -> list[Value]:
    """Unlike TensorFlow, LiteRT always pads, and drops a box whose overlap reaches `iou`, even if it is soft."""
    boxes, scores = ranked(b, boxes, 2), ranked(b, scores, 1)

    def hard() -> list[Value]:
        indices = suppress(b, boxes, scores, b.Where(iou > 0, most, b.Min(most, 1)), iou * _just_below(1), floor)
        return [indices, b.Gather(scores, indices)]

    if sigma is None:
        return counted(b, hard()[:1], most)

    def soft() -> list[Value]:
        overlap_with = overlaps_of(b, boxes)

        def decay(index: Value, current: Value) -> Value:
            overlap = overlap_with(index)
            return b.Where(overlap >= iou, -np.inf, current * b.Exp(-0.5 / sigma * overlap * overlap))

        return select_in_turn(b, scores, most, floor, decay)

    return counted(b, b.if_(sigma > 0, soft, hard), most)


def _just_below(x: float) -> float:
    """Never a subnormal number, which some runtimes take for zero."""
    return float(np.nextafter(np.float32(x), np.float32(-np.inf)) if x else -np.finfo(FLOAT32).tiny)


def _decoded(b: Builder, codes: Value, anchors: Value, options: dict[str, Any]) -> Value:
    """Corners [anchors, 4], from centres and sizes that are given relative to the anchors'. Keypoints may follow."""
    codes = b.narrow(codes, 1, 0, 4) / np.array([options[f"{axis}_scale"] for axis in "yxhw"], FLOAT32)
    sizes = b.narrow(anchors, 1, 2, 4)
    centres = b.narrow(codes, 1, 0, 2) * sizes + b.narrow(anchors, 1, 0, 2)
    halves = 0.5 * b.Exp(b.narrow(codes, 1, 2, 4)) * sizes
    return b.Concat(centres - halves, centres + halves, axis=1)


@from_lite("TFLite_Detection_PostProcess", limits="past the last detection are zeros, where LiteRT leaves anything")
def detect(b: Builder, codes: Value, scores: Value, anchors: Value, **options: Any) -> list[Value]:
    """Gives the boxes, their classes, their scores, and how many there are."""
    boxes = _decoded(b, b.Squeeze(ranked(b, codes, 3), [0]), ranked(b, anchors, 2), options)
    scores, classes = b.Squeeze(ranked(b, scores, 3), [0]), int(options["num_classes"])
    most, per_box = int(options["max_detections"]), int(options["max_classes_per_detection"])
    background = fixed_size(scores, 1, "the number of classes") - classes
    if background not in (0, 1) or min(classes, per_box) < 1 or most < 0:
        raise ShapeMismatch(f"the scores of {classes + background} classes do not fit its options")
    scores, iou = b.narrow(scores, 1, background), b.constant(options["nms_iou_threshold"], FLOAT32)
    floor = b.constant(_just_below(options["nms_score_threshold"]), FLOAT32)  # a score that equals it counts
    if options.get("use_regular_nms"):
        by_class, per_class = (
            b.Unsqueeze(b.Transpose(scores), [0]),
            b.constant(options.get("detections_per_class", 100)),
        )
        survivors = surviving_scores(b, b.Unsqueeze(boxes, [0]), by_class, per_class, iou, floor)
        best, at = b.many("TopK", b.Pad(b.reshape(survivors, [-1]), [0, most], -np.inf), [most], outputs=2)
        count = b.ReduceSum(b.cast(best > -np.inf, INT64), keepdims=0)
        best, at = (b.narrow(x, 0, 0, count) for x in (best, at))
        results = [b.Gather(boxes, b.Mod(at, b.dim(boxes, 0))), b.cast(at / b.dim(boxes, 0), FLOAT32), best]
    else:
        listed = min(per_box, classes)
        chosen = b.cast(
            suppress(b, boxes, b.ReduceMax(scores, [1], keepdims=0), b.constant(most, INT32), iou, floor), INT64
        )
        count = b.dim(chosen, 0)
        rows = b.Pad(chosen, [0, most - count])
        best, labels = b.many("TopK", b.Gather(scores, rows), [listed], outputs=2)
        corners = b.Expand(b.Unsqueeze(b.Gather(boxes, rows), [1]), [most, listed, 4])
        is_found = b.Unsqueeze(b.arange(most) < count, [1])
        found = [b.Where(b.Unsqueeze(is_found, [2]), corners, 0), b.cast(labels, FLOAT32), best]
        found[1:] = [b.Where(is_found, x, 0) for x in found[1:]]
        results = [b.reshape(b.Pad(x, [0, per_box - listed], None, [1]), [-1] + [4] * (x.rank - 2)) for x in found]
    padded = [b.Pad(x, [0, most * per_box - b.dim(x, 0)], None, [0]) for x in results]
    shapes = [[1, most * per_box, 4], [1, most * per_box], [1, most * per_box]]
    return [*map(b.reshape, padded, shapes), b.cast(b.vector([count]), FLOAT32)]
