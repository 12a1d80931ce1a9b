"""The detector's network, from pixels to several boxes per cell."""

from collections.abc import Mapping

from tensorbox.hypes.settings import ModelSettings
from tensorbox.hypes.sizing import FRAME
from tensorbox.model import classic, tuned
from tensorbox.model.encoders.chain import Encoder
from tensorbox.model.geometry import corners, whole_frame
from tensorbox.model.layers import Conv, Mode, name_of
from tensorbox.model.parts import Candidates, Outputs
from tensorbox.model.pyramid import on_every_level
from tensorbox.system.runtime import tf


class Network(tf.Module):
    """The whole network, for images of any size. Each part gets its own group of settings."""

    def __init__(self, settings: ModelSettings) -> None:
        recipe = {"classic": classic, "tuned": tuned}[settings.recipe]
        parts = recipe.build_parts(settings.layers, settings.seed)
        self.backbone, self.neck, self.decoder = parts.backbone, parts.neck, parts.decoder
        self.head, self.rezoom = parts.head, parts.rezoom
        self.criterion = recipe.Criterion(settings.loss)
        self.class_outputs = [name_of(variable) for variable in parts.class_outputs]
        self.semantic_model = parts.semantic_model
        self._levels = settings.pyramid_levels

    @property
    def encoders(self) -> list[Encoder]:
        return [each for each in (self.backbone, self.semantic_model) if each]

    def __call__(
        self,
        images: tf.Tensor,
        mode: Mode = Mode(),  # noqa: B008
        known: Mapping[str, tf.Tensor] | None = None,
    ) -> Outputs:
        """Predict every cell of `images` [batch, height, width, 3], RGB floats from 0 to 255.

        `known` holds features that need not be computed again; see `training.frozen`.
        """
        maps = {FRAME: (known or {}).get(FRAME, whole_frame(images))}
        for encoder in self.encoders:
            maps |= encoder(images, mode, known)
        features = self.neck(maps, mode)
        hidden = self.decoder(features.cells)
        first = self.head(hidden, features, mode)
        rezoomed = self.rezoom(first, hidden, features, mode) if self.rezoom else None
        return Outputs(first, rezoomed, features.centres)

    def candidates(self, images: tf.Tensor) -> Candidates:
        """The scored boxes of all pyramid levels of `images`, of any type, ready for stitching."""
        images = tf.cast(images, tf.float32)
        known: dict[str, tf.Tensor] = {}  # all levels show the same whole image
        for encoder in self.encoders:
            known |= encoder(images, Mode()) if encoder.is_per_image else {}
        return on_every_level(lambda x: self.placed(self(x, known=known)), images, self._levels)

    def placed(self, outputs: Outputs) -> Candidates:
        """Turn cell boxes into corners in network pixels, and logits into class scores."""
        origins = tf.tile(outputs.centres, [1, 2])[:, None]  # [cells, 1, 4]
        boxes = corners(outputs.final.boxes) + origins
        return Candidates(boxes, self.head.scores(outputs.final.logits))

    def convolutions(self) -> dict[str, Conv]:
        """The layers that int8 exports quantise, by name."""
        return {each.scope.path: each for each in self.submodules if isinstance(each, Conv)}

    def named_variables(self) -> dict[str, tf.Variable]:
        """Every variable, by the name under which checkpoints store it."""
        return {name_of(variable): variable for variable in self.variables}
