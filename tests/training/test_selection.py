"""Validation, the final score and the advice, with a made-up network and a made-up clock."""

from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tensorbox.annotations import Annotation, Dataset
from tensorbox.data.subsets import stratified_order
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import load_hypes
from tensorbox.runs.state import FinalScore, Position, State, Validations
from tensorbox.training.monitoring import selection
from tensorbox.training.monitoring.advice import class_advice, closing_lines, length_advice
from tensorbox.training.solver.clock import with_length


def labelled(labels, classes="abcdefgh"):
    """An image for each list of labels. Its boxes are 100 px wide."""
    images = []
    for n, each in enumerate(labels):
        boxes = [[200 * k + n, 0, 200 * k + n + 100, 100] for k in range(len(each))]
        images.append(
            Annotation(
                Path(f"/nowhere/{n}/a.png"), np.reshape(boxes, (-1, 4)).astype(float),
                np.array(each, int), np.zeros(len(each), bool),
            )
        )  # fmt: skip
    return Dataset(tuple(images), tuple(classes), Path("set.json"))


class Run:
    """At each step its network finds the objects of a share of the images, in 150 ms each."""

    def __init__(self, monkeypatch, images, keys, record=None, shares=None):
        self.hypes = load_hypes({"recipe": "tuned"}, keys | {"data.image_size": [640, 480]})
        self.seconds, self.shares, self.step = 0.0, shares or {}, 0
        monkeypatch.setattr(selection, "time", SimpleNamespace(perf_counter=lambda: self.seconds))
        self.record = record or Validations()
        test = labelled([[0]] * images)
        self.selector = selection.Selector(
            test, self.predict, self.weights, self.hypes.validation, self.record
        )

    @contextmanager
    def weights(self, step):
        if step is not None and step not in self.shares:
            raise TensorBoxError("It is damaged.")
        self.share = self.shares[step or self.step]
        yield

    def predict(self, image):
        self.seconds += 0.15
        is_found = int(image.path.parent.name) * 0.37 % 1 < self.share
        return replace(image, boxes=image.boxes + (0 if is_found else 90), scores=np.r_[is_found])

    def go(self, shares, seconds_left=lambda: 1):
        """Validate at each quarter, and finish. Returns the steps that were validated."""
        self.shares |= shares
        budget, validated = 60 * (self.hypes.solver.max_minutes or 0), []
        for self.step in shares:
            done = self.step / max(shares)
            ended = "finished" if done == 1 else ""
            position = Position(step=self.step, progress=done, seconds=done * budget, ended=ended)
            validated += [self.step] * bool(self.selector.validate(position, lambda: False))
        self.selector.finish(position, seconds_left)
        return validated


RISING = {100: 0.2, 200: 0.4, 300: 0.6, 400: 0.8}


@pytest.mark.parametrize(
    ("minutes", "images", "validated", "subset", "final"),
    [(5, 87, 2, 40, 87), (5, 5000, 2, 40, 60), (30, 700, 4, 120, 700), (1, 500, 2, 8, 12)],
)
def test_validation_grows_with_the_budget_and_stays_within_its_share(
    monkeypatch, minutes, images, validated, subset, final
):
    run = Run(monkeypatch, images, {"solver.max_minutes": minutes})
    assert run.go(RISING) == list(RISING)[4 // validated - 1 :: 4 // validated]
    assert run.record.validation_images == pytest.approx(subset, abs=1)
    assert run.record.final.images == pytest.approx(final, abs=1)
    assert run.selector.closing_seconds == pytest.approx(0.15 * final, abs=0.2)
    assert run.seconds <= (0.09 if final == images else 0.061) * 60 * minutes


def test_a_length_in_steps_ends_on_the_whole_test_set(monkeypatch):
    run = Run(monkeypatch, 200, {"solver.max_iter": 400})
    assert run.go(RISING) == list(RISING)
    assert (run.record.validation_images, run.record.final.images) == (24, 200)
    assert run.record.final.ap == pytest.approx(0.8, abs=0.011)


def test_the_stored_threshold_keeps_its_box_in_a_runtime_that_rounds_down(monkeypatch):
    run = Run(monkeypatch, 20, {"solver.max_iter": 400})
    run.go(RISING)
    assert 0.9999 < run.record.threshold < np.nextafter(np.float32(1), 0)  # correct boxes score 1


def test_the_final_score_is_that_of_the_best_checkpoint(monkeypatch):
    run = Run(monkeypatch, 200, {"solver.max_iter": 400})
    run.go({100: 0.2, 200: 0.9, 300: 0.6, 400: 0.5})
    assert (run.record.best_step, run.record.final.ap) == (200, pytest.approx(0.9, abs=0.011))


@pytest.mark.parametrize(("images", "best"), [(100, 200), (5000, 400)])
def test_later_weights_do_not_lose_by_the_luck_of_a_subset(monkeypatch, images, best):
    run = Run(monkeypatch, images, {"solver.max_iter": 400, "logging.validate_images": 100})
    scores = iter([0.5, 0.497, 0])
    real = selection.score
    monkeypatch.setattr(selection, "score", lambda *a, **k: replace(real(*a, **k), ap=next(scores)))
    run.go({200: 1, 400: 1})
    assert run.record.best_step == best


def test_when_time_is_up_the_images_done_are_scored(monkeypatch):
    run = Run(monkeypatch, 200, {"solver.max_iter": 400})
    run.go(RISING, seconds_left=lambda: 0.15 * (4 * 24 + 9.5) - run.seconds)
    assert run.record.final.images == 34


@pytest.mark.parametrize(("seconds_left", "images"), [(5, 60), (16, 140)])
def test_time_that_is_left_over_completes_the_test_set(monkeypatch, seconds_left, images):
    run = Run(monkeypatch, 140, {"solver.max_minutes": 5})
    run.go(RISING, lambda: seconds_left)
    assert run.record.final.images == pytest.approx(images, abs=1)


def test_an_extended_run_validates_on_more_images_and_scores_its_best_again(monkeypatch):
    first = Run(monkeypatch, 2000, {"solver.max_minutes": 5})
    first.go(RISING)
    longer = {"solver.max_minutes": 60}
    solver = load_hypes({"recipe": "tuned"}, longer).solver
    record = with_length(State.of(first.record), solver, 1).part(Validations)
    Run(monkeypatch, 2000, longer, record, first.shares).go({1000: 0.5, 2000: 0.6})
    assert record.validation_images > 200
    assert ([step for step, _ in record.curve], record.best_step) == ([400, 1000, 2000], 400)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_best_score_does_not_outlive_its_test_set(monkeypatch, capsys, is_damaged):
    first = Run(monkeypatch, 20, {"solver.max_iter": 400})
    first.go({400: 1})
    on_the_new_set = {} if is_damaged else {400: 0.2}
    second = Run(monkeypatch, 21, {"solver.max_iter": 800}, first.record, on_the_new_set)
    assert (second.record.best_step, second.record.best_ap) == (400, None)
    second.go({800: 0.5})
    assert second.record.best_step == 800
    assert ("no longer a candidate" in capsys.readouterr().err) == is_damaged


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
    final = FinalScore(class_ap50s={"a": 0.8, "b": 0.0}, **figures)
    record = Validations(curve=[(steps, 0.2)], best_step=steps, final=final)
    said = " ".join(closing_lines(record, splits, 4 * steps, "COMMAND"))
    assert ("Label more of 'b'" in said) == is_advised
