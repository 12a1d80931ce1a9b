"""Validation, the final score and the advice, with a made-up network and a made-up clock."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tensorbox.annotations import Annotation, Dataset
from tensorbox.data.subsets import stratified_order
from tensorbox.hypes import load_hypes
from tensorbox.runs.state import FinalScore, Validations
from tensorbox.training.monitoring import selection
from tensorbox.training.monitoring.advice import class_advice, closing_lines, length_advice


def labelled(labels, classes="abcdefgh", stride=60):
    """An image for each list of labels. Its boxes are 100 px wide, and move by `stride`."""
    images = []
    for n, each in enumerate(labels):
        boxes = np.add.outer(200 * np.arange(len(each)) + stride * n, [0, 0, 100, 100])
        images.append(
            Annotation(
                Path(f"/nowhere/{n}/a.png"), np.reshape(boxes, (-1, 4)).astype(float),
                np.array(each, int), np.zeros(len(each), bool),
            )
        )  # fmt: skip
    return Dataset(tuple(images), tuple(classes), Path("set.json"))


class Run:
    """At each step its network finds the objects of a share of the images, in `pace` seconds each.

    The engine of the final score takes 0.1 s an image.
    """

    def __init__(self, monkeypatch, images, keys, record=None, pace=0.15, test=None, train=None):
        self.seconds, self.pace, self.share = 0.0, pace, 0
        monkeypatch.setattr(selection, "time", SimpleNamespace(perf_counter=lambda: self.seconds))
        self.record = record or Validations()
        settings = load_hypes({"recipe": "tuned"}, keys).validation
        test = test or labelled([[0]] * images)
        self.selector = selection.Selector(test, self.predict, settings, self.record, train or test)

    def predict(self, image, tilt=0):
        self.seconds += self.pace
        is_found = int(image.path.parent.name) * 0.37 % 1 < self.share
        boxes = image.boxes + (0 if is_found else 90)
        return replace(image, boxes=boxes, scores=np.full(len(boxes), 0.9 if is_found else 0.1))

    def go(self, shares, seconds_left=lambda: 1000):
        """Validate at each step of `shares`, and finish."""

        def load_best():
            self.share, self.pace = shares[self.record.best_step], 0.1
            return self.predict

        for step, self.share in shares.items():
            self.selector.validate(step, lambda: False, step == max(shares))
        self.before_final = self.seconds
        return self.selector.finish(max(shares), load_best, seconds_left)


RISING = {100: 0.2, 200: 0.4, 300: 0.6, 400: 0.8}
STEPS = {"solver.max_iter": 400}


@pytest.mark.parametrize(("images", "final"), [(10, 10), (127, 127), (5000, 300)])
def test_a_run_ends_on_the_whole_test_set_up_to_a_cap(monkeypatch, images, final):
    run = Run(monkeypatch, images, STEPS)
    score = run.go(RISING)
    assert (run.record.validation_images, score.images) == (min(images, 24), final)
    assert score.ap == pytest.approx(0.8, abs=0.11 if images == 10 else 0.04)
    assert (run.seconds == run.before_final) == (images == 10)  # its boxes are known already


@pytest.mark.parametrize(
    ("minutes", "pace", "subset"), [(5, 0.15, 24), (5, 0.5, 7), (1, 0.15, 5), (1, 2, 4)]
)
def test_a_time_limit_shrinks_the_subset_and_reserves_the_final_score(
    monkeypatch, minutes, pace, subset
):
    run = Run(monkeypatch, 127, {"solver.max_minutes": minutes}, pace=pace)
    reserved = run.selector.closing_seconds - subset * pace
    run.go(RISING)
    assert run.record.validation_images == pytest.approx(subset, abs=1)
    assert reserved == pytest.approx(min(110 * pace, 12 * minutes), abs=1.1 * pace)


@pytest.mark.parametrize(("seconds", "images"), [(3.95, 64), (0, 24)])
def test_when_time_is_up_the_images_done_join_those_of_the_validation(monkeypatch, seconds, images):
    run = Run(monkeypatch, 200, STEPS)
    assert run.go(RISING, lambda: seconds - (run.seconds - run.before_final)).images == images


def test_the_final_score_is_that_of_a_clearly_better_earlier_checkpoint(monkeypatch):
    run = Run(monkeypatch, 200, STEPS)
    score = run.go({100: 0.2, 200: 0.9, 300: 0.6, 400: 0.5})
    assert (run.record.best_step, score.ap) == (200, pytest.approx(0.9, abs=0.011))


@pytest.mark.parametrize(
    ("images", "is_video", "lead", "best"),
    [
        (20, False, 0.04, 400),
        (20, False, 0.06, 100),
        (20, True, 0.15, 400),
        (1, False, 0.15, 400),
        (1, False, 0.4, 100),
    ],
)
def test_the_last_checkpoint_loses_only_beyond_noise(monkeypatch, images, is_video, lead, best):
    test = labelled([[0]] * images, stride=0 if is_video else 60)
    run = Run(monkeypatch, images, STEPS, test=test)
    scores, real = iter([0.5 + lead, 0.5, 0]), selection.score
    monkeypatch.setattr(selection, "score", lambda *a: replace(real(*a), ap=next(scores)))
    run.go({100: 1, 400: 1})
    assert run.record.best_step == best


@pytest.mark.parametrize(("minutes", "steps"), [(1.5, [400, 800]), (60, [800])])
def test_an_extended_run_keeps_its_subset_unless_it_can_double(monkeypatch, minutes, steps):
    first = Run(monkeypatch, 100, {"solver.max_minutes": 1})
    first.go({400: 0.5})
    Run(monkeypatch, 100, {"solver.max_minutes": minutes}, first.record).go({800: 0.6})
    assert [step for step, _ in first.record.curve] == steps


def test_a_best_score_does_not_outlive_its_test_set(monkeypatch):
    first = Run(monkeypatch, 20, STEPS)
    first.go({400: 1})
    second = Run(monkeypatch, 21, STEPS, first.record)
    assert (second.record.best_step, second.record.best_ap) == (400, None)
    second.go({800: 0.5})
    assert second.record.best_step == 800


@pytest.mark.parametrize(("images", "is_helped"), [(2, True), (24, False)])
def test_training_images_make_up_for_a_small_test_set(monkeypatch, images, is_helped):
    every = labelled([[0] * 10] * 40 + [[0]] * images)
    train, test = (replace(every, annotations=every.annotations[s]) for s in np.s_[:40, 40:])

    def predict(run, image, tilt=0):  # a tilt brings out a false box at 0.5 for each object
        boxes = np.r_[image.boxes, image.boxes[: 10 * bool(tilt)] + 500]
        scores = np.where(np.arange(len(boxes)) < len(image.boxes), 0.9, 0.5)
        labels = np.zeros(len(boxes), int)
        return replace(image, boxes=boxes, labels=labels, ignore=labels > 0, scores=scores)

    monkeypatch.setattr(Run, "predict", predict)
    threshold = Run(monkeypatch, images, STEPS, test=test, train=train).go({400: 1}).threshold
    assert threshold > 0.45 if is_helped else threshold == pytest.approx(0.24, abs=0.02)


def test_a_students_threshold_lies_below_the_one_that_agrees_with_its_teacher(monkeypatch):
    test = labelled([[0]] * 40)
    taught = replace(test, source=Path("run/teacher/model-labelled.json"))
    true, student = (Run(monkeypatch, 40, STEPS, test=each).go({400: 1}) for each in (test, taught))
    assert student.threshold == pytest.approx(0.8 * true.threshold)
    assert student.thresholds["a"] == pytest.approx(0.8 * true.thresholds["a"])


def test_the_last_line_gives_the_bias_and_the_error_of_the_counts(monkeypatch):
    run = Run(monkeypatch, 40, STEPS)
    run.go({400: 1})
    splits = SimpleNamespace(train=labelled([[0]]), test=labelled([[0]] * 40))
    *_, last = closing_lines(run.record, splits, 1600, "COMMAND")
    assert last.endswith(
        "count bias +0% (+0% to +0%), count error 0% (0% to 0%), on all 40 test images"
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_first_images_show_every_class(seed):
    random = np.random.default_rng(seed)
    weights = 0.4 ** np.arange(8) / (0.4 ** np.arange(8)).sum()
    labels = [random.choice(8, random.poisson(0.7), p=weights).tolist() for _ in range(150)]
    order, cover = stratified_order(labelled(labels))
    present = {label for each in labels for label in each}
    assert sorted(order) == list(range(150)) and cover <= len(present)
    assert {label for index in order[:cover] for label in labels[index]} == present


def test_a_subset_keeps_the_shares_of_classes_and_spans_a_video():
    order, _ = stratified_order(labelled([[0]] * 600 + [[1]] * 300 + [[]] * 100))
    assert np.bincount(np.array(order[:30]) // 300).tolist() == pytest.approx([9, 9, 9, 3], abs=1)


@pytest.mark.parametrize(
    ("aps", "images", "epochs", "start"),
    [
        ([0.1, 0.2, 0.25, 0.3], 40, 3, "Train longer: validation AP rose from 0.200 at step 600"),
        ([0.3, 0.4, 0.4, 0.405], 40, 30, "Label more images"),
        ([0.3, 0.5, 0.45, 0.4], 10, 30, "Label more images"),
        ([0.3, 0.4, 0.4, 0.405], 40, 2, "Validation AP went"),
        ([0.3, 0.4, 0.4, 0.41], 10, 30, "Validation AP went"),
        ([0.01, 0.01, 0.01, 0.01], 40, 30, "The model has learned little"),
        ([0.01], 40, 30, "Train longer: 300 steps"),
        ([0.4], 40, 30, None),
        ([0.9, 0.95, 0.95, 0.95], 40, 30, None),
    ],
)
def test_advice_follows_the_curve(aps, images, epochs, start):
    curve = [(300 * (n + 1), ap) for n, ap in enumerate(aps)]
    advice = length_advice(curve, images, 2 * aps[-1], epochs, "COMMAND")
    assert advice.startswith(start) if start else advice is None


def test_only_a_class_that_is_both_weak_and_rare_is_short_of_examples():
    train = labelled([[0, 1, 4]] * 100 + [[2, 3]] * 5, "abcde")
    (advice,) = class_advice({"a": 0.8, "b": 0.3, "c": 0.2, "d": 0.9, "e": 0.8}, train)
    assert advice.startswith("Label more of 'c'") and "5 training boxes in 5 images" in advice


@pytest.mark.parametrize(("steps", "is_advised"), [(60, False), (600, True)])
def test_a_rare_class_gets_time_to_be_learned_before_more_labels_are_asked_for(steps, is_advised):
    splits = SimpleNamespace(train=labelled([[0]] * 100 + [[1]] * 5, "ab"), test=labelled([[0, 1]]))
    figures = {"images": 1, "ap50": 0.4, "ap": 0.2, "ap_interval": None, "cautions": []}
    figures["thresholds"] = {"a": 0.2, "b": 0.2}
    final = FinalScore(class_ap50s={"a": 0.8, "b": 0.0}, **figures)
    record = Validations(curve=[(steps, 0.2)], best_step=steps, final=final)
    said = " ".join(closing_lines(record, splits, 4 * steps, "COMMAND"))
    assert ("Label more of 'b'" in said) == is_advised
