"""The end of an SSD detector: boxes from their encodings, and non-maximum suppression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.formula.expression import Formula
from tinyq.formula.float_math import sort_key
from tinyq.graph import Array, Node, Operator


@dataclass(frozen=True, eq=False)
class Detections(Operator):
    """From each anchor's encoded box, scores and own box, the best boxes, their classes, their scores and their count.

    The classes, which are the last of the scores, compete in groups: all in one, or each alone. In a group, an anchor
    counts with its best score, and is dropped if it overlaps a better one that was kept. Ties go to the earlier group,
    anchor or class. Each box takes `slots` rows of the outputs, for its group's best classes. Spare rows are 0.
    """

    classes: int
    group: int  # classes
    most: int  # boxes
    most_in_group: int
    slots: int
    least_key: int  # of a score that counts
    scales: tuple[float, ...]  # of the four numbers in an encoding
    edges: Formula  # along one axis, from an offset and a size: the encoding's, the anchor's, and their scales
    overlaps: Formula  # of the corners of two boxes
    real_score: Formula

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        count = max(map(len, inputs))
        samples = zip(*(np.broadcast_to(array, (count, *array.shape[1:])) for array in inputs), strict=True)
        return [np.stack(parts) for parts in zip(*(self._detect(node, *sample) for sample in samples), strict=True)]

    def _detect(self, node: Node, encodings: Array, scores: Array, anchors: Array) -> list[Array]:
        encodings, scales = encodings[0], np.array(self.scales, np.float32)
        operands = (part for own in (encodings, anchors, scales) for part in (own[..., :2], own[..., 2:4]))
        boxes = np.concatenate(self.edges.evaluate(*operands), axis=1)
        scores = scores[0, :, -self.classes :]
        (keys,) = Formula.of(sort_key, x=scores.dtype).evaluate(scores)
        found = []
        for first in range(0, self.classes, self.group):
            best = keys[:, first : first + self.group].max(axis=1)
            waiting = np.argsort(~best, kind="stable")[: np.count_nonzero(best >= self.least_key)]
            for _ in range(self.most_in_group):
                if len(waiting):
                    found.append((int(best[waiting[0]]), waiting[0], first))
                    waiting = waiting[1:][self.overlaps.evaluate(*boxes[waiting[0]], *boxes[waiting[1:]].T)[0] == 0]
        found = sorted(found, key=lambda entry: -entry[0])[: self.most]
        corners, classes, values, total = (np.zeros(tensor.size, np.float32) for tensor in node.outputs)
        for number, (_, anchor, first) in enumerate(found):
            ranked = first + np.argsort(~keys[anchor, first : first + self.group], kind="stable")[: self.slots]
            rows = number * self.slots + np.arange(len(ranked))
            corners.reshape(-1, 4)[rows], classes[rows] = boxes[anchor], ranked
            (values[rows],) = self.real_score.evaluate(scores[anchor, ranked])
        return [corners, classes, values, total + np.float32(len(found))]
