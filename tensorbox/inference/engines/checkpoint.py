"""Running a training checkpoint in TensorFlow."""

from pathlib import Path

from tensorbox.inference.metadata import Metadata
from tensorbox.inference.pipeline import Pipeline
from tensorbox.inference.stitching import traced_stitcher
from tensorbox.runs.restore import load_trained
from tensorbox.system.runtime import tf

_IMAGES = tf.TensorSpec([None, None, None, 3], tf.uint8)


class CheckpointEngine(Pipeline):
    """Runs the network as training does, so every export is checked against this engine."""

    def __init__(self, weights: Path, metadata: Metadata) -> None:
        trained = load_trained(weights, metadata.model)
        self.network, self.source = trained.network, Path(trained.checkpoint.prefix)
        self.ranges = trained.ranges
        self.metadata = metadata._replace(threshold=trained.threshold)
        run = tf.function(self.network.candidates, [_IMAGES], autograph=False)
        rule = self.metadata.stitch
        super().__init__(run, self.metadata.sizing, rule, traced_stitcher(rule))

    @property
    def is_on_gpu(self) -> bool:
        return bool(tf.config.get_visible_devices("GPU"))
