"""Running the network on test images: a batch from the test queue, or one whole image."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from tensorbox import boxes as geometry
from tensorbox.annotations import Annotation
from tensorbox.feed.precomputed import TokenCache
from tensorbox.feed.queues import Batch
from tensorbox.feed.samples import ViewCache
from tensorbox.hypes.settings import ValidationSettings
from tensorbox.hypes.sizing import FRAME
from tensorbox.inference.description import Preprocessing
from tensorbox.inference.pipeline import Pipeline
from tensorbox.inference.stitching import stitch
from tensorbox.media.drawing import draw_boxes
from tensorbox.media.images import PADDING, read_size
from tensorbox.model.geometry import corners, whole_frame
from tensorbox.model.network import Network
from tensorbox.model.parts import Candidates, Outputs, Targets
from tensorbox.model.pyramid import on_every_level
from tensorbox.system.runtime import tf
from tensorbox.training.step import measure


class BatchSummary(NamedTuple):
    """Losses and example images of one test batch, for TensorBoard."""

    figures: dict[str, float]
    pictures: dict[str, np.ndarray]  # of its first image: `pred` and `true`
    corrections: np.ndarray | None  # [cells, 4] rezoom's changes to each cell's first box


class Validator:
    """Runs the network in training on test images, with whatever weights it has at the time."""

    def __init__(
        self,
        network: Network,
        settings: ValidationSettings,
        cache: ViewCache,
        tokens: TokenCache | None = None,
    ) -> None:
        self._network, self.settings, self.cache, self._tokens = network, settings, cache, tokens

        # Each is traced once, for any image size: tracing counts against the time budget.
        images = tf.TensorSpec([None, None, None, 3])
        known = {}
        if tokens:
            known[tokens.end_point] = tf.TensorSpec([None, *tokens.shape], tf.int8)
            known[FRAME] = tf.TensorSpec([None, 4])
        self._forward = tf.function(self._outputs, [images, known], autograph=False)
        self._how = Preprocessing.of(settings.sizing)
        self._measure = tf.function(self._figures, autograph=False)

    def summarise(self, batch: Batch, threshold: float) -> BatchSummary:
        outputs, candidates = self._forward(tf.cast(batch.images, tf.float32), batch.features)
        targets = Targets(batch.confidences, batch.boxes)
        figures = {name: float(value) for name, value in self._measure(outputs, targets).items()}

        image, classes = batch.images[0].numpy(), self.settings.classes
        cells = candidates.boxes[0].numpy(), candidates.scores[0].numpy()
        boxes, scores, labels = stitch(*cells, self.settings.stitch)
        shown = scores >= threshold
        predicted = draw_boxes(image, boxes[shown], labels[shown], classes, scores[shown])

        slots = targets.confidences[0].numpy()
        placed = corners(targets.boxes[0]).numpy() + np.tile(outputs.centres.numpy(), 2)[:, None]
        truth = np.unique(np.column_stack([placed[slots > 0].round(1), slots[slots > 0]]), axis=0)
        true = draw_boxes(image, truth[:, :4], truth[:, 4].astype(int) - 1, classes)

        corrections = None
        if outputs.rezoomed and self.settings.reregress:
            corrections = (outputs.rezoomed.boxes - outputs.first.boxes).numpy()[0, :, 0]
        return BatchSummary(figures, {"pred": predicted, "true": true}, corrections)

    def predict(self, annotation: Annotation, tilt: float = 0) -> Annotation:
        """The boxes that prediction would give for an image, in that image's pixels.

        With a `tilt` in degrees, the network sees the image turned, and its boxes are moved back.
        """
        image, size = self.cache[annotation].image, read_size(annotation.path, annotation.size)
        key = (annotation.path, tilt) if tilt else str(annotation.path)
        pipeline = Pipeline(partial(self._candidates, key), self._how, self.settings.stitch)
        if tilt:
            turned, back = _tilted(image, tilt)
            (boxes, scores, labels), _ = pipeline.on_resized(turned, turned.shape[1::-1])
            centres = geometry.centres(boxes)
            boxes = boxes + np.tile(centres @ back[:, :2].T + back[:, 2] - centres, 2)
            boxes = geometry.scaled(boxes, *np.divide(size, image.shape[1::-1]))
        else:
            (boxes, scores, labels), _ = pipeline.on_resized(image, size)
        return Annotation(annotation.path, boxes, labels, np.zeros(len(boxes), bool), scores)

    def _outputs(
        self, images: tf.Tensor, known: dict[str, tf.Tensor]
    ) -> tuple[Outputs, Candidates]:
        outputs = self._network(images, known=known)
        return outputs, self._network.placed(outputs)

    def _candidates(self, key: Hashable, images: np.ndarray) -> Candidates:
        kept = {}
        if self._tokens:
            tokens = self._tokens(key, lambda: images[0])
            kept[self._tokens.end_point] = tokens[None]

        def look(level: tf.Tensor) -> Candidates:
            known = kept and kept | {FRAME: whole_frame(level)}
            return self._forward(level, known)[1]

        floats = tf.constant(images.astype(np.float32))
        return on_every_level(look, floats, self.settings.sizing.pyramid_levels)

    def _figures(self, outputs: Outputs, targets: Targets) -> dict[str, tf.Tensor]:
        return measure(self._network, outputs, targets, self._network.criterion.normaliser(targets))


def _tilted(image: np.ndarray, degrees: float) -> tuple[np.ndarray, np.ndarray]:
    """The whole image turned, on grey, and the matrix [2, 3] that takes its points back."""
    size = np.array(image.shape[1::-1])
    degrees *= min(1, 2 * size.min() / size.max())  # or a long strip would need many times its room
    matrix = cv2.getRotationMatrix2D(size / 2, degrees, 1)
    room = np.ceil(np.abs(matrix[:, :2]) @ size).astype(int)
    matrix[:, 2] += (room - size) / 2
    turned = cv2.warpAffine(image, matrix, room, flags=cv2.INTER_CUBIC, borderValue=[PADDING] * 3)
    return turned, cv2.invertAffineTransform(matrix)
