"""Running an exported SavedModel."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tensorbox.inference.engines.base import from_serving
from tensorbox.inference.merging import Found
from tensorbox.inference.metadata import METADATA_PATH, Metadata, damaged_error, with_stitch_changes
from tensorbox.system.plain_paths import plain_for_reading
from tensorbox.system.runtime import tf


class SavedModelEngine:
    """Runs a SavedModel, which resizes the image and stitches the boxes in its own graph."""

    def __init__(self, path: Path, changes: Mapping[str, float]) -> None:
        self.source = path = path.parent if path.is_file() else path
        if not (path / METADATA_PATH).is_file():
            raise damaged_error(path, f"it has no {METADATA_PATH}")
        metadata = Metadata.from_json((path / METADATA_PATH).read_bytes(), path)
        self.metadata = with_stitch_changes(metadata, changes, fixed_in=path)
        try:
            with plain_for_reading(path) as folder:
                self._model = tf.saved_model.load(str(folder))
        except Exception as error:  # a damaged file raises errors of nearly every type
            raise damaged_error(path, error) from error

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        outputs = self._model.signatures["serving_default"](input_tensor=tf.constant(image[None]))
        arrays = {name: value.numpy() for name, value in outputs.items()}
        size = image.shape[1], image.shape[0]
        return from_serving(arrays, size, self.metadata.stitch.max_boxes)
