"""Published detectors that need no training, behind `Detector.find` and `--find`."""

from collections.abc import Sequence

from tensorbox.console import say
from tensorbox.inference.ready_made.engine import Model, ReadyMadeEngine


def load(
    names: Sequence[str], tau: float | None = None, max_boxes: int | None = None
) -> ReadyMadeEngine:
    """The engine for these names: DETR if it knows them all, and otherwise OWL-ViT."""
    import onnxruntime

    from tensorbox.inference.ready_made.detr import Detr
    from tensorbox.inference.ready_made.names import class_names, coco_numbers, spoken
    from tensorbox.inference.ready_made.owl_vit import OwlVit

    classes = class_names(names)
    eight_bits = "CUDAExecutionProvider" not in onnxruntime.get_available_providers()
    model: Model
    if numbers := coco_numbers(classes):
        say(f"Finding {', '.join(classes)} with DETR, which has learned COCO's 80 classes.")
        model = Detr(numbers, eight_bits)
    else:
        say(f"Finding {', '.join(classes)} with OWL-ViT, which takes any words. Check its boxes.")
        model = OwlVit([spoken(name) for name in classes], eight_bits)
    return ReadyMadeEngine(model, classes, tau, max_boxes)
