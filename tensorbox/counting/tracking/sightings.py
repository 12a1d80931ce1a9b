"""A frame's boxes as the tracker sees them.

They are plain numbers: for the handful of boxes in most frames, NumPy's calls cost more than its
loops save.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from tensorbox.inference.detections import Detections
from tensorbox.media.images import Size

SHADOW = 0.25  # the IoU above which a box may be a mere echo of a better one of its class,
OVERLAP = 0.4  # and above which a weak box is taken for one
SAME_BOX = 0.85  # the IoU above which boxes of two classes are one object

_EDGE = 1.5  # pixels: a side this near the frame's edge was cut off by it


@dataclass(slots=True, eq=False)
class Box:
    x: float  # of the centre
    y: float
    width: float
    height: float
    score: float
    label: int
    is_confident: bool
    cut_x: int  # the side that the frame's edge cuts off: -1 for the left, 1 for the right, or 0
    cut_y: int
    is_shadowed: bool = False  # whether it overlaps a better box of its class

    @property
    def size(self) -> float:
        """The unit of distance: the root of its area, or a guess at that of the whole object."""
        width = max(self.width, self.height / 2) if self.cut_x else self.width
        height = max(self.height, self.width / 2) if self.cut_y else self.height
        return math.sqrt(width * height)

    def holds(self, other: "Box") -> bool:
        """Whether the centre of another box is inside it."""
        return abs(other.x - self.x) < self.width / 2 and abs(other.y - self.y) < self.height / 2

    def iou(self, other: "Box") -> float:
        across = (self.width + other.width) / 2 - abs(self.x - other.x)
        down = (self.height + other.height) / 2 - abs(self.y - other.y)
        if across <= 0 or down <= 0:
            return 0.0
        shared = min(across, self.width, other.width) * min(down, self.height, other.height)
        return shared / (self.width * self.height + other.width * other.height - shared)


class View:
    """The frame's extent. Where its size is unknown, it has only a left and a top edge."""

    def __init__(self, size: Size | None) -> None:
        self.width: float = size[0] if size else math.inf
        self.height: float = size[1] if size else math.inf

    def holds(self, x: float, y: float, across: float = 0.0, down: float = 0.0) -> bool:
        """Whether a point is in view, or within these margins of it."""
        return -across <= x <= self.width + across and -down <= y <= self.height + down


class Sighting:
    """The boxes of one frame, from left to right."""

    def __init__(self, time: float, boxes: list[Box]) -> None:
        self.time, self.boxes, self._xs = time, boxes, [box.x for box in boxes]

    @classmethod
    def of(
        cls, time: float, found: Detections, thresholds: Sequence[float], view: View
    ) -> "Sighting":
        """Without weak echoes, and without a second name for the same box."""
        boxes = []
        columns = found.boxes.tolist(), found.scores.tolist(), found.labels.tolist()
        for (x1, y1, x2, y2), score, label in zip(*columns, strict=True):
            if 0 < x2 - x1 < math.inf and 0 < y2 - y1 < math.inf:
                cut_x = (abs(x2 - view.width) < _EDGE) - (abs(x1) < _EDGE)
                cut_y = (abs(y2 - view.height) < _EDGE) - (abs(y1) < _EDGE)
                shape = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
                boxes.append(Box(*shape, score, label, score >= thresholds[label], cut_x, cut_y))
        boxes.sort(key=lambda box: box.x)

        doubles = set()
        for place, box in enumerate(boxes, 1):
            while place < len(boxes) and (other := boxes[place]).x - box.x < box.width:
                place += 1
                if abs(other.y - box.y) < box.height and (iou := box.iou(other)) > SHADOW:
                    is_worse = (box.is_confident, box.score) < (other.is_confident, other.score)
                    worse = box if is_worse else other
                    worse.is_shadowed |= box.label == other.label
                    is_echo = not worse.is_confident and iou > OVERLAP
                    if is_echo if box.label == other.label else iou > SAME_BOX:
                        doubles.add(worse)
        return cls(time, [box for box in boxes if box not in doubles])

    def near(self, x: float, y: float, reach: float) -> list[Box]:
        """The boxes whose centres are within `reach` of a point, along both axes."""
        first, last = bisect_left(self._xs, x - reach), bisect_right(self._xs, x + reach)
        return [box for box in self.boxes[first:last] if abs(box.y - y) <= reach]
