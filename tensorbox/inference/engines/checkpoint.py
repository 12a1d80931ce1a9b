"""Running a training checkpoint in TensorFlow, and making its checked copy for ONNX Runtime."""

import hashlib
from pathlib import Path

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.hypes.settings import ModelSettings
from tensorbox.inference.description import Description
from tensorbox.inference.engines.onnx import PortableEngine, channels_first
from tensorbox.inference.engines.probe import dead_leaves
from tensorbox.inference.pipeline import Pipeline
from tensorbox.model.onnx.session import Session
from tensorbox.runs.restore import load_trained
from tensorbox.system.runtime import tf

_IMAGES = tf.TensorSpec([None, None, None, 3], tf.uint8)
_FLOAT_ERROR, _8_BIT_ERROR = 0.02, 0.2  # the most that `_relative_error` may be for a copy


class CheckpointEngine(Pipeline):
    """Runs the network as training does, so every export is checked against this engine."""

    def __init__(self, weights: Path, settings: ModelSettings, description: Description) -> None:
        """The checkpoint's own thresholds replace those of `description`."""
        trained = load_trained(weights, settings)
        self.network, self.source = trained.network, Path(trained.checkpoint.prefix)
        self.ranges = trained.ranges
        self.description = description.changed(
            threshold=trained.threshold, thresholds=trained.thresholds
        )
        run = tf.function(self.network.candidates, [_IMAGES], autograph=False)
        super().__init__(run, description.preprocessing, description.stitch)

    @property
    def is_on_gpu(self) -> bool:
        return bool(tf.config.get_visible_devices("GPU"))

    def weights_digest(self) -> bytes:
        digest = hashlib.sha256()
        for variable in self.network.variables:
            digest.update(variable.numpy().tobytes())
        return digest.digest()

    def in_onnx(self, int8: bool, freeze_through: str | None) -> bytes:
        """The network as a portable model. It raises ValueError if that computes other values.

        With `int8`, the frozen encoders run in 8 bits, unless that changes the outputs too much.
        Their ranges come from made-up images, so the result depends on the weights alone.
        """
        from tensorbox.inference.export.onnx import portable_model
        from tensorbox.model.onnx.int8 import quantised

        model = portable_model(self.network, None)
        content = model.SerializeToString()
        probe = dead_leaves(2)[None, :75, :99]
        expected = [np.asarray(part) for part in self.network.candidates(probe)]

        def error_of(content: bytes) -> float:
            copy = PortableEngine(Session(content, self.source), self.description, self.source)
            return _relative_error(*copy.run(probe), *expected)

        if int8 and (frozen := self._frozen_variables(freeze_through)):
            images = (channels_first(dead_leaves(seed)[None]) for seed in range(2))
            model = quantised(model, images, self.ranges.around, (x.numpy() for x in frozen))
            if error_of(smaller := model.SerializeToString()) <= _8_BIT_ERROR:
                return smaller
        if not error_of(content) <= _FLOAT_ERROR:
            raise ValueError("the result computes other values")
        return content

    def _frozen_variables(self, freeze_through: str | None) -> list[tf.Variable]:
        """Those that gain by 8 bits."""
        backbone, semantic = self.network.backbone, self.network.semantic_model
        matrices = [x for x in semantic.variables if x.shape.rank == 2] if semantic else []
        last = backbone.architecture.last_in_8_bits(freeze_through)
        return matrices + (backbone.variables_through(last) if last else [])


def _relative_error(
    boxes: np.ndarray, scores: np.ndarray, true_boxes: np.ndarray, true_scores: np.ndarray
) -> float:
    """The upper quartile of the error in scores or in boxes. Rezoom picks among near ties."""
    sides = np.abs(geometry.sizes(true_boxes)).max(axis=-1, keepdims=True)
    errors = (
        np.abs(boxes - true_boxes) / (sides + 1),
        np.abs(scores - true_scores) / (true_scores + 0.02),
    )
    return float(np.max([np.percentile(each, 75) for each in errors]))
