"""`Detections`, the boxes that a detector finds in one image, and their other forms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from tensorbox.errors import TensorBoxError
from tensorbox.inference.inputs import ImageLike, pixels_of
from tensorbox.media.drawing import draw_boxes
from tensorbox.system.extras import import_extra

_CORNERS = ("x1", "y1", "x2", "y2")
_PRINTED_BOXES = 10

MinConf = float | Mapping[str, float]  # one score for all classes, or one for each by its name


@dataclass(frozen=True, eq=False)
class Detections:
    """The boxes of one image, best first."""

    boxes: np.ndarray  # [n, 4] float32 x1, y1, x2, y2 in the image's own pixels
    scores: np.ndarray  # [n] float32
    labels: np.ndarray  # [n] int32 indices into `classes`
    classes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def names(self) -> list[str]:
        """Each box's class."""
        return [self.classes[label] for label in self.labels]

    @property
    def counts(self) -> dict[str, int]:
        """The number of boxes of each class."""
        counts = np.bincount(self.labels, minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def above(self, min_conf: MinConf) -> "Detections":
        """The boxes with a score of `min_conf` or more. A dictionary gives one for each class."""
        keep = self.scores >= least_scores(min_conf, self.classes)[self.labels]
        return replace(
            self, boxes=self.boxes[keep], scores=self.scores[keep], labels=self.labels[keep]
        )

    def draw(self, image: ImageLike, *, bgr: bool = False) -> np.ndarray:
        """A copy of `image` with the boxes drawn on it. With `bgr`, arrays in and out are BGR."""
        pixels = pixels_of(image, bgr)
        drawn = draw_boxes(pixels, self.boxes, self.labels, self.classes, self.scores)
        return np.ascontiguousarray(drawn[..., ::-1]) if bgr else drawn

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dictionary for each box, as in `predictions.json`: x1, y1, x2, y2, score and label."""
        boxes, scores = self.boxes.astype(float).round(2), self.scores.astype(float).round(6)
        return [
            dict(zip(_CORNERS, box, strict=True), score=score, label=name)
            for box, score, name in zip(boxes.tolist(), scores.tolist(), self.names, strict=True)
        ]

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame` with a row for each box, and the columns of `to_dicts`."""
        pandas = import_extra("pandas")
        labels = pandas.Categorical.from_codes(self.labels, self.classes)
        corners = dict(zip(_CORNERS, self.boxes.T, strict=True))
        return pandas.DataFrame(corners | {"score": self.scores, "label": labels})

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, with the names in `data["class_name"]`."""
        return import_extra("supervision").Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.labels.astype(int),
            data={"class_name": np.array(self.names, str)},
        )

    def __repr__(self) -> str:
        found = ", ".join(f"{number} {name}" for name, number in self.counts.items() if number)
        return f"<Detections: {found or 'none'}>"

    def __str__(self) -> str:
        rows = self.to_dicts()[:_PRINTED_BOXES]
        if not rows:
            return repr(self)
        width = max(len("label"), *(len(row["label"]) for row in rows))
        lines = [repr(self), f"{'label':{width}}  score" + "".join(f"{c:>9}" for c in _CORNERS)]
        for row in rows:
            corners = "".join(f"{row[corner]:9.1f}" for corner in _CORNERS)
            lines.append(f"{row['label']:{width}}  {row['score']:.3f}{corners}")
        if len(self) > len(rows):
            lines.append(f"and {len(self) - len(rows):,} more")
        return "\n".join(lines)


def least_scores(min_conf: MinConf, classes: Sequence[str]) -> np.ndarray:
    """`min_conf` for each of `classes`, checked, and in the precision of scores."""
    if not isinstance(min_conf, Mapping):
        min_conf = dict.fromkeys(classes, checked_score(min_conf))
    if missing := [name for name in classes if name not in min_conf]:
        raise TensorBoxError(f"min_conf has no score for '{missing[0]}'. Give one for each class.")
    return np.array([checked_score(min_conf[name]) for name in classes], np.float32)


def checked_score(min_conf: float) -> float:
    """Return `min_conf`, or raise `TensorBoxError` if it is no number from 0 to 1."""
    if not (isinstance(min_conf, Real) and 0 <= min_conf <= 1):
        raise TensorBoxError(f"min_conf is {min_conf!r}, but it must be a number from 0 to 1.")
    return min_conf
