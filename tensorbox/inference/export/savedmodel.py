"""Writing a SavedModel that clients of the TF Object Detection API can call."""

from pathlib import Path

from google.protobuf.text_encoding import CEscape

from tensorbox.inference.metadata import METADATA_PATH, Metadata
from tensorbox.inference.serving import IMAGE, serve
from tensorbox.model.network import Network
from tensorbox.system.plain_paths import plain_for_writing
from tensorbox.system.runtime import tf


def write(network: Network, metadata: Metadata, out: Path) -> None:
    """Write the folder `out`: the serving graph, the metadata and a label map."""
    module = tf.Module()
    module.weights = list(network.variables)
    module.__call__ = tf.function(
        lambda input_tensor: serve(network, metadata.sizing, metadata.stitch, input_tensor),
        [IMAGE],
        autograph=False,
    )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with plain_for_writing(out) as folder:
        tf.saved_model.save(module, str(folder), {"serving_default": module.__call__}, options)
    (out / METADATA_PATH).parent.mkdir()
    (out / METADATA_PATH).write_text(metadata.to_json(), encoding="utf-8")
    (out / "label_map.pbtxt").write_text(_label_map(metadata.classes), encoding="utf-8")


def _label_map(classes: tuple[str, ...]) -> str:
    return "".join(
        f'item {{\n  id: {number}\n  name: "{CEscape(name, as_utf8=True)}"\n}}\n'
        for number, name in enumerate(classes, start=1)
    )
