"""Running a training checkpoint in TensorFlow."""

from pathlib import Path

from tensorbox.hypes.settings import ModelSettings
from tensorbox.inference.description import Description
from tensorbox.inference.pipeline import Pipeline
from tensorbox.runs.restore import load_trained
from tensorbox.system.runtime import tf

_IMAGES = tf.TensorSpec([None, None, None, 3], tf.uint8)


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
