"""Running an exported LiteRT file, which holds the network alone, without TensorFlow."""

import threading
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tensorbox.console import native_stderr_hidden
from tensorbox.hypes.sizing import network_size, resized
from tensorbox.inference.card import CARD_NAME, Card, damaged, restitched
from tensorbox.inference.engines.base import from_network
from tensorbox.inference.engines.runtimes import import_extra, threads
from tensorbox.inference.merging import Found, stitch


class LiteRTEngine:
    def __init__(self, path: Path, changes: Mapping[str, float]) -> None:
        runtime = import_extra("ai_edge_litert.interpreter", "litert")
        try:
            with zipfile.ZipFile(path) as attached:
                card = Card.from_json(attached.read(CARD_NAME), path)
            interpreter = runtime.Interpreter(
                model_content=path.read_bytes(), num_threads=threads()
            )
            with native_stderr_hidden():  # it announces its XNNPACK delegate
                interpreter.allocate_tensors()
            self._run = interpreter.get_signature_runner()
        except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError) as error:
            raise damaged(path, error) from error
        self.source, self.card = path, restitched(card, changes)
        self._lock = threading.Lock()  # an interpreter has one set of buffers

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        hypes, size = self.card.hypes, (image.shape[1], image.shape[0])
        seen = network_size(hypes, size)
        images = resized(image, seen)[None]
        with self._lock:
            outputs = self._run(input_tensor=images)
        boxes, scores, rule = outputs["boxes"][0], outputs["scores"][0], hypes.stitch
        found = stitch(boxes, scores, rule.tau, rule.average, rule.max_boxes + 1, rule.votes)
        return from_network(found, seen, size, hypes)
