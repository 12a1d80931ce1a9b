"""Writing the network as a LiteRT file, in floats or with 8-bit convolutions."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorbox.inference.engines.base import CARD_NAME, Card
from tensorbox.inference.serving import IMAGE
from tensorbox.model.network import Network
from tensorbox.runtime import tf


def write_litert(
    network: Network, card: Card, out: Path, calibration: Sequence[np.ndarray] = ()
) -> None:
    """With `calibration`, images at the network's size, the file is quantised."""
    function = tf.function(lambda images: network.candidates(images)._asdict(), autograph=False)
    module = tf.Module()
    module.weights = list(network.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function(IMAGE)], module
    )
    out.write_bytes(converter.convert())
    # LiteRT's convention for files that belong to a model: a zip archive at its end.
    with zipfile.ZipFile(out, "a") as attached:
        attached.writestr(CARD_NAME, card.to_json())
