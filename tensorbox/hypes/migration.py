"""The original TensorBox's hypes and those of stored runs, brought to today's keys as they load."""

from collections.abc import Mapping
from typing import Any

from tensorbox.console import warn
from tensorbox.hypes.keys import SECTIONS, derived_keys, describe_keys, unknown_key

# What a file of the classic recipe means by lacking a key.
CLASSIC_DEFAULTS: dict[str, Any] = {
    "recipe": "classic",
    "derive_settings": False,
    "keep_shape": False,
    "slim_basename": "InceptionV1",
    "semantic_model": None,
    "later_feat_channels": 832,
    "early_feat_channels": 256,
    "use_lstm": False,
    "lstm_size": 500,
    "num_lstm_layers": 2,
    "use_rezoom": False,
    "rezoom_w_coords": [-0.25, 0.25],
    "rezoom_h_coords": [-0.25, 0.25],
    "clip_norm": 1.0,
    "jitter.scale": [0.9, 1.1],
    "jitter.min_box_px": 20,
    "jitter.aspect": 1,
    "jitter.shift": 16,
    "jitter.on_object": 0,
    "jitter.colour": 0,
    "jitter.own_scale": 0,
    "jitter.light": 0,
    "jitter.rough": 0,
    "stitch.tau": 0.25,
    "stitch.average": False,
    "stitch.votes": 1,
    "stitch.clip": False,
    "logging.display_iter": 50,
    "logging.step_lines": True,
    "logging.save_iter": 10_000,
    "logging.keep_checkpoints": None,
    "solver.opt": "RMS",
    "solver.backbone_rate": 1,
    "solver.schedule": "halving",
    "solver.warmup_iter": 0,
    "solver.epsilon": 1e-5,
    "solver.weight_decay": 0,
    "solver.average_decay": 0,
    "solver.head_weights": [1.0, 0.1],
    "solver.use_jitter": False,
    "solver.keep_step": True,
    "solver.max_iter": 10_000_000,
    "solver.least_steps": 0,
    "solver.frozen_int8": False,
}
# What a stored run or export means by lacking a key that came after it.
STORED_DEFAULTS: dict[str, Any] = {
    "contrast": "minmax",
    "rezoom_context": False,
    "semantic_model": None,
    "semantic_grid": [23, 23],
    "data.min_score": 0,
    "data.repeats": 1,
    "data.skip_unlabelled_images": False,
    "jitter.own_scale": 0,
    "jitter.light": 0,
    "jitter.rough": 0,
    "stitch.across_classes": False,
    "stitch.overlap": 1,
    "solver.confidence_loss": "quality_focal",
    "solver.frozen_int8": False,
    "solver.least_steps": 0,
}
# Before format 3, these were the defaults. Nobody chose them, so new data need not keep them.
_FORMER_DEFAULTS: dict[str, Any] = {
    "data.skip_unlabelled_images": False,
    "jitter.mirror": True,
    "jitter.own_scale": 0,
    "jitter.light": 0,
    "jitter.rough": 0,
    "stitch.overlap": 1,
}
_RETIRED = ("grid_width", "grid_height", "optimise_for")  # the other keys say all that these did
# The original only tested these for truth, so its files may hold 0, 1 or null.
_SWITCHES = (
    *("use_lstm", "use_rezoom", "reregress", "deconv", "rezoom_change_loss"),
    *("solver.use_jitter", "data.truncate_data"),
)


def migrated(written: Mapping[str, Any], is_classic: bool, where: str) -> dict[str, Any]:
    """The dotted keys of the file `where`, in today's form."""
    values, is_stored = dict(written), written.get("format_version") is not None
    if is_classic:
        values = _from_the_original(values, where)
    if is_stored:
        values = STORED_DEFAULTS | values
        values["derived"] = _left_to_training(values)
    retired = _RETIRED if is_classic or is_stored else ()
    return {key: value for key, value in values.items() if key not in retired}


def _left_to_training(stored: Mapping[str, Any]) -> list[str]:
    """The keys of a run that its user did not give."""
    keys, version = stored.get("derived"), stored["format_version"]
    if not stored.get("derive_settings"):
        return ["data.classes"] if keys is None else keys
    if keys is None:  # format 1 did not record them
        keys = [
            *derived_keys() - _FORMER_DEFAULTS.keys(),
            "data.classes",
            "logging.validate_images",
        ]
    former = _FORMER_DEFAULTS if version in (1, 2) else {}
    return sorted({*keys, *(key for key, value in former.items() if stored.get(key) == value)})


def _from_the_original(values: dict[str, Any], where: str) -> dict[str, Any]:
    if isinstance(values.get("arch"), dict):  # until June 2016 the model's keys sat in "arch"
        values = values.pop("arch") | values
    if "attention_lname" in values:  # until January 2017
        values.setdefault("slim_attention_lname", values.pop("attention_lname"))
    for key in _SWITCHES:
        if key in values and values[key] in (0, 1, None):
            values[key] = bool(values[key])
    for key in ("solver.rnd_seed", "solver.gpu"):  # null meant "not set"
        if values.get(key) is None:
            values.pop(key, None)
    for key in sorted(values.keys() - {*describe_keys(), *SECTIONS, *_RETIRED}):
        warn(f"{where}: ignoring {unknown_key(key)}")  # as the original did, without a word
        del values[key]
    return values
