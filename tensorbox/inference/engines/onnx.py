"""Running exported ONNX files of both kinds, without TensorFlow."""

from pathlib import Path

import numpy as np

from tensorbox.errors import TensorBoxError
from tensorbox.inference.description import JSON_NAME, Description, damaged_error
from tensorbox.inference.engines.base import Engine, Restitch, from_serving
from tensorbox.inference.pipeline import Pipeline
from tensorbox.inference.stitching import Found
from tensorbox.model.onnx.session import Session

PORTABLE_INPUT = "images"


def load_onnx(path: Path, changes: Restitch) -> Engine:
    """The engine for an ONNX file."""
    try:
        session = Session(path.read_bytes(), path)
    except TensorBoxError:
        raise
    except Exception as error:  # the runtime's errors have no common base
        raise damaged_error(path, error) from error
    stored = Description.from_json(session.properties.get(JSON_NAME, ""), path)
    if session.inputs == [PORTABLE_INPUT]:
        return PortableEngine(session, stored.stitched_with(*changes), path)
    return OnnxEngine(session, changes.in_graph(stored, path), path)


class OnnxEngine:
    """Runs a file that resizes the image and stitches the boxes in its own graph."""

    def __init__(self, session: Session, description: Description, source: Path) -> None:
        self._session, self.description, self.source = session, description, source

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        outputs, size = self._session(image[None]), (image.shape[1], image.shape[0])
        return from_serving(outputs, size, self.description.stitch.max_boxes)


class PortableEngine(Pipeline):
    """Runs a file that holds the network alone. Resizing and stitching happen outside it."""

    def __init__(self, session: Session, description: Description, source: Path) -> None:
        self._session, self.description, self.source = session, description, source
        super().__init__(self.run, description.preprocessing, description.stitch)

    @property
    def is_on_gpu(self) -> bool:
        return self._session.is_on_gpu

    def run(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The network, as a `pipeline.RunNetwork`."""
        if self._session.mixes_batches and len(images) > 1:
            boxes, scores = zip(*(self.run(each[None]) for each in images), strict=True)
            return np.concatenate(boxes), np.concatenate(scores)
        outputs = self._session(channels_first(images))
        sides = np.array(images.shape[2:0:-1] * 2, np.float32)
        return outputs["boxes"] * sides, outputs["scores"]


def channels_first(images: np.ndarray) -> np.ndarray:
    """A portable file's input, float32 [batch, 3, height, width], from channels-last images."""
    return images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
