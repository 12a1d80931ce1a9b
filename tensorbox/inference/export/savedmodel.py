"""Writing a SavedModel that clients of the TF Object Detection API can call."""

from pathlib import Path

from google.protobuf.text_encoding import CEscape

from tensorbox.inference.description import JSON_PATH, Description
from tensorbox.inference.export.serving import IMAGE, serve
from tensorbox.model.network import Network
from tensorbox.system.plain_paths import plain_for_writing
from tensorbox.system.runtime import tf


def write(network: Network, description: Description, out: Path) -> None:
    """Write the folder `out`: the serving graph, the description and a label map."""
    module = tf.Module()
    module.weights = list(network.variables)
    module.__call__ = tf.function(
        lambda input_tensor: serve(
            network, description.preprocessing, description.stitch, input_tensor
        ),
        [IMAGE],
        autograph=False,
    )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with plain_for_writing(out) as folder:
        tf.saved_model.save(module, str(folder), {"serving_default": module.__call__}, options)
    (out / JSON_PATH).parent.mkdir()
    (out / JSON_PATH).write_text(description.to_json(), encoding="utf-8")
    (out / "label_map.pbtxt").write_text(_label_map(description.classes), encoding="utf-8")


def _label_map(classes: tuple[str, ...]) -> str:
    return "".join(
        f'item {{\n  id: {number}\n  name: "{CEscape(name, as_utf8=True)}"\n}}\n'
        for number, name in enumerate(classes, start=1)
    )
