"""Choosing the images and the classes on which several models can be compared fairly."""

from collections.abc import Mapping
from dataclasses import replace

from tensorbox.annotations import (
    UNNAMED,
    Annotation,
    Dataset,
    renamed_where_present,
    used_classes,
    with_classes,
)
from tensorbox.console import count, muted, say
from tensorbox.data.identity import ImageId, ImageIndex, identify
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.detecting import detect
from tensorbox.evaluation.truth import GivenLabels, history_of, truth_for
from tensorbox.inference import Detector
from tensorbox.inference.engines import format_of

_CURE = "Name labelled images that are new to all of them with --test_boxes."


def common_test_set(
    detectors: Mapping[str, Detector], given: GivenLabels | None
) -> tuple[Dataset, list[str]]:
    """Choose the test set for the named models, and return it with cautions about its fairness.

    It is `given`, or else the models' own test images less those that any of them trained on. It
    has only the classes that every model knows.
    """
    histories = {name: history_of(detector) for name, detector in detectors.items()}
    classes, cautions = _common_classes(detectors)
    runs = [each for each in detectors.values() if format_of(each.source) is None]
    if given is not None:
        truth = _with_classes(truth_for(next(iter(detectors.values())), given), classes)
        ids = identify(image.path for image in truth.annotations)
        for name, history in histories.items():
            if seen := history.trained_among(ids):
                cautions.append(
                    f"{name} was trained on {len(seen):,} of these images, so it looks too good."
                )
    elif not runs:
        raise TensorBoxError(f"exports do not record their test images. {_CURE}")
    else:
        own = [_with_classes(truth_for(run, None), classes) for run in runs]
        truth = _untrained_images(
            own, ImageIndex(i for each in histories.values() for i in each.trained)
        )
    if not used_classes(truth):
        raise TensorBoxError(f"the images to compare on have no labelled objects. {_CURE}")
    if unknown := [name for name, history in histories.items() if not history.is_complete]:
        cautions.append(
            f"It is not known which images {', '.join(unknown)} trained on. If some are among "
            "these, the comparison is not fair."
        )
    return truth, cautions


def detect_common(detector: Detector, truth: Dataset) -> Dataset:
    """A model's predictions for the test set's images and classes."""
    own = truth.classes if len(detector.classes) == 1 else detector.classes
    found = detect(detector, replace(truth, classes=own), tile=False, quiet=True)
    return with_classes(found, truth.classes, quiet=True)


def _common_classes(detectors: Mapping[str, Detector]) -> tuple[list[str], list[str]]:
    """The classes that every model has, and a caution if others are left out."""
    named = [each.classes for each in detectors.values() if each.classes != (UNNAMED,)]
    every = list(dict.fromkeys(name for classes in named for name in classes))
    common = [name for name in every if all(name in classes for classes in named)]
    if every and (not common or (len(named) < len(detectors) and len(common) > 1)):
        listed = "; ".join(f"{k} has {', '.join(v.classes[:8])}" for k, v in detectors.items())
        raise TensorBoxError(
            f"these models have no class in common: {listed}. Score each with evaluate."
        )
    others = [name for name in every if name not in common]
    left_out = f"These classes are left out, as not every model has them: {', '.join(others)}."
    return common, [left_out] * bool(others)


def _with_classes(truth: Dataset, classes: list[str]) -> Dataset:
    """`truth` with just `classes`. Where no model names its class, it keeps its own."""
    if len(truth.classes) == len(classes) == 1:
        return renamed_where_present(truth, {truth.classes[0]: classes[0]})
    with muted():
        return with_classes(truth, classes or truth.classes, scoring=True)


def _untrained_images(test_sets: list[Dataset], trained: ImageIndex) -> Dataset:
    """Each image of the test sets once, unless it has been trained on."""
    images: dict[ImageId, Annotation] = {}
    for test in test_sets:
        taken = ImageIndex(images)
        ids = identify(image.path for image in test.annotations)
        images |= {
            i: image for i, image in zip(ids, test.annotations, strict=True) if i not in taken
        }
    unseen = tuple(image for known, image in images.items() if known not in trained)
    if not unseen:
        raise TensorBoxError(
            f"each of the runs' {count(len(images), 'test image')} was trained on by one of the "
            f"runs. {_CURE}"
        )
    if len(unseen) < len(images):
        left_out = count(len(images) - len(unseen), "test image")
        say(f"Leaving out {left_out} that one of the runs was trained on.")
    return replace(test_sets[0], annotations=unseen)
