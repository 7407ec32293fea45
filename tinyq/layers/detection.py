"""The post-processing of an SSD detector."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from tinyq.formula.expression import Expr, Formula, maximum, minimum
from tinyq.formula.float_math import narrowed, sort_key, wide_exp
from tinyq.graph import Tensor
from tinyq.layers.blockers import require
from tinyq.layers.builder import Builder, Output
from tinyq.layers.conversions import real_constant
from tinyq.layers.scaling import real_value, type_range
from tinyq.ops.detection import Detections

SCORE_TYPES = ("int8", "uint8", "int16", "float32")


@dataclass(frozen=True)
class Suppression:
    classes: int
    most_boxes: int
    least_score: float
    most_overlap: float  # as intersection over union
    scales: tuple[float, ...]  # that divide an encoding's y, x, height and width
    classes_for_each_box: int = 1
    boxes_for_each_class: int | None = None  # if given, boxes compete only within a class

    @property
    def is_valid(self) -> bool:
        counts = self.classes, self.most_boxes, self.classes_for_each_box, self.boxes_for_each_class
        are_positive = all(count is None or count > 0 for count in counts)
        return are_positive and 0 < self.most_overlap <= 1 and all(map(math.isfinite, (self.least_score, *self.scales)))


def _edges(encodings: Tensor) -> Formula:
    def edges(*operands: Expr) -> tuple[Expr, Expr]:
        reals = (*(real_value(x, encodings) for x in operands[:2]), *operands[2:])
        offset, size, anchor_centre, anchor_size, offset_scale, size_scale = (x.cast(np.float64) for x in reals)
        centre = narrowed(offset / offset_scale * anchor_size + anchor_centre)
        half = narrowed(wide_exp(size / size_scale) * 0.5 * anchor_size)
        return centre - half, centre + half

    return Formula.of(edges, **{f"x{i}": encodings.dtype if i < 2 else np.float32 for i in range(6)})


def _overlaps(most: float) -> Formula:
    def overlaps(*corners: Expr) -> Expr:
        one, other = corners[:4], corners[4:]
        first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other))
        height, width = (maximum(minimum(one[i + 2], other[i + 2]) - maximum(one[i], other[i]), 0) for i in (0, 1))
        shared = height * width
        return ((first > 0) & (second > 0) & (shared / (first + second - shared) > most)).cast(np.int32)

    sides = ("top", "left", "bottom", "right")
    return Formula.of(overlaps, **{f"{side}{box}": np.float32 for box in (0, 1) for side in sides})


def _least_key(scores: Tensor, real_score: Formula, least: float) -> int:
    if scores.dtype.kind == "f":
        return int(Formula.of(sort_key, x=np.float32).evaluate(least)[0])
    low, high = type_range(scores.dtype)
    return low + int((real_score.evaluate(np.arange(low, high + 1))[0] < np.float32(least)).sum())


def detections(
    b: Builder, encodings: Tensor, scores: Tensor, anchors: Tensor, wanted: list[Output], rule: Suppression
) -> list[Tensor]:
    """Gives boxes as (top, left, bottom, right), classes, scores and a count. Anchors are (y, x, height, width)."""
    anchors = b.constant("anchors", real_constant(anchors)) if anchors.is_constant else anchors
    found, count = f"{encodings}, {scores} and {anchors}", anchors.size // 4
    fits = encodings.shape[:-1] == scores.shape[:-1] == (1, count) and encodings.shape[2] >= 4
    require(fits and anchors.shape == (count, 4), "there are boxes, scores and anchors for one image", found)
    require(anchors.dtype == np.float32 and scores.dtype.name in SCORE_TYPES, "they are float32 or quantized", found)
    require(0 <= scores.shape[2] - rule.classes <= 1, f"there are {rule.classes} classes, or a background too", scores)
    require(
        rule.is_valid and len(wanted) == 4, "its counts are positive, and its overlap is above 0 and at most 1", rule
    )
    rows = rule.most_boxes * rule.classes_for_each_box
    shapes = (1, rows, 4), (1, rows), (1, rows), (1,)
    outputs = [b.output(own, shape, anchors) for own, shape in zip(wanted, shapes, strict=True)]
    real_score, by_class = Formula.of(partial(real_value, tensor=scores), x=scores.dtype), rule.boxes_for_each_class
    op = Detections(
        classes=rule.classes,
        group=1 if by_class else rule.classes,
        most=rule.most_boxes,
        most_in_group=min(by_class or rule.most_boxes, rule.most_boxes, count),
        slots=1 if by_class else rule.classes_for_each_box,
        least_key=_least_key(scores, real_score, rule.least_score),
        scales=rule.scales,
        edges=_edges(encodings),
        overlaps=_overlaps(rule.most_overlap),
        real_score=real_score,
    )
    return b.emit_several(op, [encodings, scores, anchors], outputs)
