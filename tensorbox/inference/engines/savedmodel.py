"""Running an exported SavedModel."""

from pathlib import Path

import numpy as np

from tensorbox.inference.description import JSON_PATH, Description, damaged_error
from tensorbox.inference.engines.base import Restitch, from_serving
from tensorbox.inference.stitching import Found
from tensorbox.system.plain_paths import plain_for_reading
from tensorbox.system.runtime import tf


class SavedModelEngine:
    """Runs a SavedModel, which resizes the image and stitches the boxes in its own graph."""

    def __init__(self, path: Path, changes: Restitch) -> None:
        self.source = path = path.parent if path.is_file() else path
        if not (path / JSON_PATH).is_file():
            raise damaged_error(path, f"it has no {JSON_PATH}")
        stored = Description.from_json((path / JSON_PATH).read_bytes(), path)
        self.description = changes.in_graph(stored, path)
        try:
            with plain_for_reading(path) as folder:
                self._model = tf.saved_model.load(str(folder))
        except Exception as error:  # a damaged file raises errors of nearly every type
            raise damaged_error(path, error) from error

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        outputs = self._model.signatures["serving_default"](input_tensor=tf.constant(image[None]))
        arrays = {name: value.numpy() for name, value in outputs.items()}
        size = image.shape[1], image.shape[0]
        return from_serving(arrays, size, self.description.stitch.max_boxes)
