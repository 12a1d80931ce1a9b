"""What must be known of a model, beside its weights, to turn its outputs into named boxes."""

import json
import math
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, model_validator

from tensorbox.errors import TensorBoxError
from tensorbox.hypes import FORMAT_VERSION
from tensorbox.hypes.groups import Sizing
from tensorbox.hypes.loading import check_format_version
from tensorbox.hypes.sections import Stitch
from tensorbox.media.images import PADDING, Size
from tensorbox.media.images.contrast import DEFAULT_CONTRAST, Contrast
from tensorbox.model.onnx import first_line

JSON_NAME = "tensorbox.json"  # an export's description
JSON_PATH = Path("assets.extra") / JSON_NAME  # in a SavedModel

_FOR_CLIENTS = {"channels": "RGB", "range": [0, 255], "filter": "bicubic", "padding": PADDING}


class Preprocessing(BaseModel, frozen=True):
    """How an image becomes a network's input. It is scaled, unless `stretch_to` is given."""

    scale: PositiveFloat = 1
    max_side: PositiveInt = 1024  # an image that would be longer is shrunk further
    stretch_to: Size | None = None
    fixed_size: Size | None = None  # of an input that has only one. Images are padded to it
    typical_size: Size | None = None  # of the training images, before resizing
    contrast: Contrast = DEFAULT_CONTRAST  # for images of more than 8 bits

    @classmethod
    def of(cls, sizing: Sizing) -> Self:
        """That of a network that was trained with these settings."""
        return cls.model_validate(_preprocessing(dict(sizing), sizing.typical_size))

    def with_fixed_size(self, size: Size) -> Self:
        return self.model_copy(update={"fixed_size": size, "stretch_to": self.stretch_to and size})

    def seen(self, size: Size) -> Size:
        """The width and height to which an image of `size` is resized."""
        if self.stretch_to:
            return self.stretch_to
        size = _scaled(size, min(self.scale, self.max_side / max(size)))
        room = self.fixed_size or size
        return _scaled(size, min(1, room[0] / size[0], room[1] / size[1]))

    @property
    def tile(self) -> Size:
        """The largest image that the network sees at the scale of training."""
        if self.stretch_to:
            return self.typical_size or self.stretch_to
        side = max(*self.typical_size or [1], int(self.max_side / self.scale))
        if not self.fixed_size:
            return side, side
        scale = min(self.scale, self.max_side / side)
        width, height = (min(side, math.ceil(each / scale)) for each in self.fixed_size)
        return width, height

    @property
    def typical_input(self) -> Size:
        """The size at which the network sees a typical image."""
        return self.seen(self.typical_size or self.tile)


class Description(BaseModel, frozen=True):
    """A model's classes, thresholds, preprocessing and rule for stitching."""

    classes: tuple[str, ...] = Field(min_length=1)
    threshold: float  # the lowest score that is counted
    thresholds: dict[str, float] = {}  # the same by class. One that is left out gets `threshold`
    preprocessing: Preprocessing
    stitch: Stitch  # it also merges the boxes of tiles
    ground_resolution: PositiveFloat | None = None  # metres per pixel of the training rasters
    hypes: dict[str, Any] = {}  # a record of the training, for reports. Prediction never reads it

    @model_validator(mode="after")
    def _with_every_class(self) -> Self:
        for name in self.classes:
            self.thresholds.setdefault(name, self.threshold)
        return self

    @property
    def by_label(self) -> np.ndarray:
        """The thresholds in the order of the classes, and in the precision of scores."""
        return np.array([self.thresholds[name] for name in self.classes], np.float32)

    def changed(self, **fields: Any) -> "Description":
        """A checked copy with other values in some fields."""
        return Description(**dict(self) | fields)

    def stitched_with(self, tau: float | None, max_boxes: int | None) -> "Description":
        """A copy with those of the arguments that are not None in its `stitch`."""
        if tau is not None and not (isinstance(tau, Real) and 0 <= tau <= 1):
            raise TensorBoxError(f"tau is {tau!r}, but it must be an IoU from 0 to 1.")
        if max_boxes is not None and not (isinstance(max_boxes, Integral) and max_boxes > 0):
            raise TensorBoxError(
                f"max_boxes is {max_boxes!r}, but it must be a whole number greater than 0."
            )
        rule = {
            "tau": self.stitch.tau if tau is None else float(tau),
            "max_boxes": int(max_boxes or self.stitch.max_boxes),
        }
        return self.changed(stitch=self.stitch.model_copy(update=rule))

    def to_json(self) -> str:
        """The text of an export's `tensorbox.json`."""
        values = self.model_dump(mode="json")
        values["preprocessing"] |= _FOR_CLIENTS
        return json.dumps({"format_version": FORMAT_VERSION, **values}, indent=2)

    @classmethod
    def from_json(cls, text: str | bytes, export: object) -> Self:
        """The inverse of `to_json`, for every format. Errors name `export`."""
        try:
            values = json.loads(text)
            check_format_version(values["format_version"], export)
            values = _from_format_2(values) if values["format_version"] < 3 else values
            known = Stitch.model_fields.keys() & values["stitch"]
            return cls(**values | {"stitch": {key: values["stitch"][key] for key in known}})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise damaged_error(export, "its class names and settings are missing") from None


def damaged_error(export: object, cause: object) -> TensorBoxError:
    """The error to raise for an export that cannot be loaded."""
    return TensorBoxError(
        f"{export} is damaged, or is not a TensorBox export ({first_line(cause)}). "
        "Write it again with `tensorbox export`, or upgrade if a newer TensorBox wrote it."
    )


def _from_format_2(values: dict[str, Any]) -> dict[str, Any]:
    """Exports of formats 1 and 2 described themselves by their hypes. They lack later keys."""
    hypes = {"contrast": "minmax"} | values["hypes"]
    how = _preprocessing(hypes, hypes["data"]["image_size"])
    if size := values.get("preprocessing", {}).get("fixed_size"):
        how |= {"fixed_size": size, "stretch_to": how["stretch_to"] and size}
    rule = {"across_classes": False, "overlap": 1} | hypes["stitch"]
    return values | {"preprocessing": how, "stitch": rule}


def _preprocessing(keys: dict[str, Any], typical_size: object) -> dict[str, Any]:
    return {
        "scale": keys["image_scale"],
        "max_side": keys["max_image_side"],
        "stretch_to": None if keys["keep_shape"] else (keys["image_width"], keys["image_height"]),
        "typical_size": typical_size,
        "contrast": keys["contrast"],
    }


def _scaled(size: Size, scale: float) -> Size:
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))
