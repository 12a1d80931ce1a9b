"""How a detector was trained, for the commands that judge it. Prediction needs none of this."""

from tensorbox.console import muted
from tensorbox.hypes import Hypes, load_hypes
from tensorbox.inference.detector import Detector, description_of


def hypes_of(detector: Detector) -> Hypes | None:
    """The settings of its run. An export's name no files, and a ready-made model has none."""
    record = description_of(detector).hypes
    with muted():  # a record lists every key, also those without effect
        return load_hypes(record) if record else None
