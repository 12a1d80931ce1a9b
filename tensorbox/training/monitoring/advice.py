"""What is said at the end of a run: its score, and the advice that its validations support."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from statistics import median

from tensorbox.annotations import Dataset
from tensorbox.console import count
from tensorbox.data.splits import Splits
from tensorbox.evaluation.uncertainty import bias_text, error_text, interval_text
from tensorbox.runs.state import FinalScore, Validations
from tensorbox.runs.teacher import is_model_labelled, is_student

_LEARNED_AP50, _SOLVED_AP = 0.1, 0.9
_FEW_STEPS = 500
_MANY_EPOCHS = 10
_NOISE_OF_ONE_IMAGE = 0.05  # in the gap between two checkpoints' AP; see docs/benchmarks.md
_CLEAR_NOISE = 0.01  # with more, a level curve may hide a useful gain
_WEAK_SHARE, _RARE_SHARE, _FEW_IMAGES = 0.75, 1 / 3, 30
_MOST_CLASSES = 5


def closing_lines(record: Validations, splits: Splits, samples: int, extend: str) -> Iterator[str]:
    """Advice, cautions, the thresholds, and last the score of the best checkpoint.

    The run has learned from `samples` crops, and `extend` is the command that trains it on.
    """
    final, whole = record.final, len(splits.test.annotations)
    if final and splits.test is not splits.train:
        epochs = samples / len(splits.train.annotations)
        length = length_advice(record.curve, record.validation_images, final.ap50, epochs, extend)
        is_young = record.curve[-1][0] < _FEW_STEPS  # rare classes are the last to be learned
        classes = class_advice({} if is_young else final.class_ap50s, splits.train)
        for advice in filter(None, [length, *islice(classes, _MOST_CLASSES)]):
            yield f"Advice: {advice}"
        yield from (f"Caution: {sentence}" for sentence in final.cautions)

    if final:
        yield _thresholds_line(final, is_student(splits.train, splits.test))
        images, scores = final.images, _final_scores(final)
    else:
        images = record.validation_images
        scores = f"AP50 {record.best_ap50:.3f}, AP {record.best_ap:.3f}"
    if is_model_labelled(splits.test):
        scores = f"agreement with the teacher, not accuracy: {scores}"
    yield (
        f"Best checkpoint: step {record.best_step}, {scores}, on "
        f"{'all' if images == whole else f'{images:,} of the'} {count(whole, 'test image')}"
    )


def _final_scores(final: FinalScore) -> str:
    interval = f" (95% interval {interval_text(final.ap_interval)})" if final.ap_interval else ""
    return (
        f"AP50 {final.ap50:.3f}, AP {final.ap:.3f}{interval}, "
        f"count bias {bias_text(final.count_bias, final.count_bias_interval)}, "
        f"count error {error_text(final.count_error, final.count_error_interval)}"
    )


def _thresholds_line(final: FinalScore, is_taught: bool) -> str:
    low, high = (f"{end(final.thresholds.values()):.2f}" for end in (min, max))
    scores = f"Threshold: {low}" if low == high else f"Thresholds: {low} to {high} by class"
    if is_taught:
        return f"{scores}, set to count more than the teacher, which misses half-hidden objects."
    return f"{scores}, fitted to these test images. Expect more count bias on others."


def length_advice(
    curve: Sequence[tuple[int, float]], images: int, ap50: float, epochs: float, extend: str
) -> str | None:
    """Say whether more steps or more labels would help, or None where nothing is to be gained.

    `curve` has the step and AP of each validation, on `images` test images. `ap50` is the final
    score, and `extend` is the command that trains on.
    """
    last_step, last_ap = curve[-1]
    if ap50 < _LEARNED_AP50:
        if last_step < _FEW_STEPS:
            return f"Train longer: {count(last_step, 'step')} taught the model little.\n  {extend}"
        return "The model has learned little. Look at its labels and crops with tensorbox check."
    earlier = [point for point in curve if point[0] <= 0.7 * last_step]
    if not earlier or last_ap >= _SOLVED_AP:
        return None

    step, ap = min(earlier, key=lambda point: abs(point[0] - last_step / 2))
    change = f"from {ap:.3f} at step {step} to {last_ap:.3f} at step {last_step}"
    noise = _NOISE_OF_ONE_IMAGE / images**0.5
    if last_ap - ap > noise:
        return f"Train longer: validation AP rose {change}.\n  {extend}"
    if epochs >= _MANY_EPOCHS and (noise <= _CLEAR_NOISE or ap - last_ap > noise):
        return (
            f"Label more images: validation AP went {change}, after {epochs:.0f} passes over "
            "them, so more steps are likely to bring little."
        )
    return (
        f"Validation AP went {change}. With {count(images, 'image')} to judge by, that does not "
        "show whether training longer would help."
    )


def class_advice(ap50s: Mapping[str, float], train: Dataset) -> Iterator[str]:
    """Name the classes that score well below the others and are short of examples, worst first.

    `ap50s` has the final AP50 of each class that has test objects.
    """
    boxes = dict(zip(train.classes, train.objects_per_class().tolist(), strict=True))
    images = Counter(
        train.classes[label]
        for each in train.annotations
        for label in set(each.labels[~each.ignore].tolist())
    )
    most_boxes, usual_images = max(boxes.values()), median(images.values())
    for name in sorted(ap50s, key=ap50s.__getitem__) if len(ap50s) > 1 else []:
        usual = median(ap for other, ap in ap50s.items() if other != name)
        if usual < _LEARNED_AP50 or ap50s[name] >= _WEAK_SHARE * usual:
            return
        is_rare = boxes[name] < _RARE_SHARE * most_boxes and images[name] <= usual_images
        if is_rare or images[name] < _FEW_IMAGES:
            yield (
                f"Label more of '{name}': its AP50 is {ap50s[name]:.2f} against the other classes' "
                f"{usual:.2f}, and it has only {count(boxes[name], 'training box')} in "
                f"{count(images[name], 'image')}."
            )
