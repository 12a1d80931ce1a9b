"""TensorFlow SavedModel, laid out as the TF Object Detection API's are."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tensorbox.inference.engine import CARD_NAME, Card, damaged, from_serving, restitched
from tensorbox.inference.merging import Found
from tensorbox.inference.serving import IMAGE, serve
from tensorbox.model.network import Network
from tensorbox.runtime import tf

_CARD = Path("assets.extra") / CARD_NAME


def write(network: Network, card: Card, out: Path) -> None:
    module = tf.Module()
    module.weights = list(network.variables)
    module.__call__ = tf.function(
        lambda input_tensor: serve(network, card.hypes, input_tensor), [IMAGE], autograph=False
    )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(out), {"serving_default": module.__call__}, options)
    (out / _CARD).parent.mkdir()
    (out / _CARD).write_text(card.to_json(), encoding="utf-8")
    (out / "label_map.pbtxt").write_text(_label_map(card.hypes.data.classes), encoding="utf-8")


def _label_map(classes: list[str]) -> str:
    from google.protobuf.text_encoding import CEscape

    return "".join(
        f'item {{\n  id: {number}\n  name: "{CEscape(name, as_utf8=True)}"\n}}\n'
        for number, name in enumerate(classes, start=1)
    )


class SavedModelEngine:
    def __init__(self, path: Path, changes: Mapping[str, float]) -> None:
        self.source = path = path.parent if path.is_file() else path
        if not (path / _CARD).is_file():
            raise damaged(path, f"it has no {_CARD}")
        card = Card.from_json((path / _CARD).read_bytes(), path)
        self.card = restitched(card, changes, fixed_in=path)
        try:
            self._model = tf.saved_model.load(str(path))
        except Exception as error:  # a damaged file raises errors of nearly every type
            raise damaged(path, error) from error

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        outputs = self._model.signatures["serving_default"](input_tensor=tf.constant(image[None]))
        arrays = {name: value.numpy() for name, value in outputs.items()}
        size = image.shape[1], image.shape[0]
        return from_serving(arrays, size, self.card.hypes.stitch.max_boxes)


load = SavedModelEngine
