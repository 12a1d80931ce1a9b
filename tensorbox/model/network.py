"""The detector's network, from pixels to several boxes per cell."""

from tensorbox.hypes import Hypes
from tensorbox.model import classic, tuned
from tensorbox.model.geometry import corners
from tensorbox.model.layers import Mode, name_of
from tensorbox.model.parts import Candidates, Outputs
from tensorbox.model.pyramid import on_every_level
from tensorbox.runtime import tf


class Network(tf.Module):
    """Takes images of any size. The recipe is resolved here, into its parts."""

    def __init__(self, hypes: Hypes) -> None:
        recipe = {"classic": classic, "tuned": tuned}[hypes.recipe]
        parts = recipe.build_parts(hypes)
        self.backbone, self.neck, self.decoder = parts.backbone, parts.neck, parts.decoder
        self.head, self.rezoom, self.criterion = parts.head, parts.rezoom, parts.criterion
        self.class_outputs = [name_of(variable) for variable in parts.class_outputs]
        self._levels = hypes.pyramid_levels

    def __call__(self, images: tf.Tensor, mode: Mode = Mode()) -> Outputs:  # noqa: B008
        """`images` is [batch, height, width, 3], RGB floats from 0 to 255."""
        features = self.neck(self.backbone(images, mode), mode)
        hidden = self.decoder(features.cells)
        first = self.head(hidden, features, mode)
        rezoomed = self.rezoom(first, hidden, features, mode) if self.rezoom else None
        return Outputs(first, rezoomed, features.centres)

    def candidates(self, images: tf.Tensor) -> Candidates:
        images = tf.cast(images, tf.float32)
        return on_every_level(lambda level: self.placed(self(level)), images, self._levels)

    def placed(self, outputs: Outputs) -> Candidates:
        origins = tf.tile(outputs.centres, [1, 2])[:, None]  # [cells, 1, 4]
        boxes = corners(outputs.final.boxes) + origins
        return Candidates(boxes, self.head.scores(outputs.final.logits))

    def named_variables(self) -> dict[str, tf.Variable]:
        return {name_of(variable): variable for variable in self.variables}
