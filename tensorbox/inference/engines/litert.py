"""Running an exported LiteRT file, which holds the network alone, without TensorFlow."""

import threading
import zipfile
from pathlib import Path

import numpy as np

from tensorbox.console import native_stderr_hidden
from tensorbox.inference.description import JSON_NAME, Description, damaged_error
from tensorbox.inference.engines.base import Restitch
from tensorbox.inference.pipeline import Pipeline
from tensorbox.model.onnx.session import threads
from tensorbox.system.extras import import_extra


class LiteRTEngine(Pipeline):
    """Runs the network of a .tflite file."""

    def __init__(self, path: Path, changes: Restitch) -> None:
        runtime = import_extra("ai_edge_litert.interpreter")
        try:
            with zipfile.ZipFile(path) as attached:
                stored = Description.from_json(attached.read(JSON_NAME), path)
            interpreter = runtime.Interpreter(
                model_content=path.read_bytes(), num_threads=threads()
            )
            with native_stderr_hidden():  # it announces its XNNPACK delegate
                interpreter.allocate_tensors()
            self._run = interpreter.get_signature_runner()
        except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError) as error:
            raise damaged_error(path, error) from error
        self.source, self.description = path, stored.stitched_with(*changes)
        self._lock = threading.Lock()  # an interpreter has one set of buffers
        super().__init__(self._invoke, self.description.preprocessing, self.description.stitch)

    def _invoke(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with self._lock:
            outputs = [self._run(input_tensor=image[None]) for image in images]  # it takes only one
        boxes, scores = (np.concatenate([each[n] for each in outputs]) for n in ("boxes", "scores"))
        return boxes, scores
