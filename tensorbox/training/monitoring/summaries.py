"""A run's logs: TensorBoard events, `metrics.jsonl` and the latest test pictures."""

import io
import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from tensorbox.runs.events import EVENTS_PREFIX, EventFile
from tensorbox.runs.folder import write_errors_explained
from tensorbox.runs.state import Logs

_METRICS = "metrics.jsonl"
_LOG = re.compile(rf"{re.escape(_METRICS)}|{re.escape(EVENTS_PREFIX)}\d+\.\d+")
_SMOOTHED = ("accuracy", "confidences_loss", "regression_loss")
_SMOOTHING = 0.95


class Summaries:
    """Writes at once and in this thread, so that a checkpoint can record how long each log is.

    On a resume the logs are cut back to those lengths, and no curve doubles back.
    """

    def __init__(self, folder: Path, saved: Logs, step: int) -> None:
        """`saved` and `step` are those of the checkpoint that the run goes on from."""
        self._folder, self._kept_sizes, self._first_step = folder, saved.log_sizes, step
        self._smoothed = dict(saved.smoothed)

    def __enter__(self) -> Self:
        with write_errors_explained(self._folder):
            for path in self._logs():
                if path.name not in self._kept_sizes:
                    path.unlink()
                elif path.stat().st_size > self._kept_sizes[path.name]:
                    os.truncate(path, self._kept_sizes[path.name])
            first_lost = self._first_step + 1 if self._kept_sizes else 0
            self._events = EventFile(self._folder, f".{len(self._logs()):04d}", first_lost)
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()

    def snapshot(self) -> Logs:
        """What a checkpoint stores so that a resume can go on from this point of the logs."""
        sizes = {path.name: path.stat().st_size for path in self._logs()}
        return Logs(smoothed=self._smoothed, log_sizes=sizes)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Log the finite ones of `values`, by tag. TensorBoard also gets smoothed forms."""
        values = {tag: value for tag, value in values.items() if math.isfinite(value)}
        smoothed = {}
        for tag, value in values.items():
            if tag.rpartition("/")[2] in _SMOOTHED:
                last = self._smoothed.get(tag, value)
                self._smoothed[tag] = _SMOOTHING * last + (1 - _SMOOTHING) * value
                smoothed[f"{tag}/smooth"] = self._smoothed[tag]
        with write_errors_explained(self._folder):
            self._events.scalars(step, values | smoothed)
            with (self._folder / _METRICS).open("a", encoding="utf-8") as file:
                file.write(json.dumps({"step": step, **values}) + "\n")

    def final_score(self, step: int, ap50: float, ap: float) -> None:
        """Log it for TensorBoard alone. Scripts expect `metrics.jsonl` to end with a validation."""
        with write_errors_explained(self._folder):
            self._events.scalars(step, {"final/AP50": ap50, "final/AP": ap})

    def picture(self, step: int, tag: str, image: np.ndarray, file_name: str) -> None:
        """Log an RGB image [height, width, 3], and write it to a JPEG file in the run folder."""
        jpeg = io.BytesIO()
        Image.fromarray(image).save(jpeg, "JPEG", quality=90, subsampling=0)
        height, width = image.shape[:2]
        shape = {"height": height, "width": width, "colorspace": 3}
        with write_errors_explained(self._folder):
            self._events.value(step, tag, image=shape | {"encoded_image_string": jpeg.getvalue()})
            (self._folder / file_name).write_bytes(jpeg.getvalue())

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        """Log the distribution of the finite ones among `values` [n]."""
        values = values[np.isfinite(values)].astype(float)
        counts, edges = np.histogram(values, bins=30)
        histogram = {
            "min": edges[0], "max": edges[-1], "num": len(values), "sum": values.sum(),
            "sum_squares": values @ values, "bucket_limit": edges[1:], "bucket": counts,
        }  # fmt: skip
        with write_errors_explained(self._folder):
            self._events.value(step, tag, histo=histogram)

    def _logs(self) -> list[Path]:
        return [path for path in self._folder.iterdir() if _LOG.fullmatch(path.name)]
