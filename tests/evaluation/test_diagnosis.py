from dataclasses import replace

import numpy as np
import pytest

from tensorbox.evaluation import matching
from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.diagnosis import Diagnosis, Outcome
from tensorbox.evaluation.metrics import score


def diagnose(truth, predictions):
    return Diagnosis.of(AlignedBoxes.of(truth, predictions), 0.5)


def confusion_matrices(diagnosis, thresholds):
    matrices = np.zeros((len(thresholds), 4, 4), int)
    for (true, said), numbers in diagnosis.confusion(thresholds).items():
        matrices[:, true, said] = numbers
    return matrices


@pytest.fixture
def by_hand(dataset, one_of_each):
    return diagnose(*map(dataset, one_of_each))


def test_each_kind_of_error_appears_as_the_threshold_falls(by_hand):
    counts = by_hand.counts(np.array([0.5, 0.7, 0.9, 1]))
    assert {kind: numbers.tolist() for kind, numbers in counts["errors"].items()} == {
        "missed": [1, 2, 3, 5],
        "duplicate": [1, 1, 0, 0],
        "misplaced": [1, 0, 0, 0],
        "wrong_class": [1, 1, 0, 0],
        "background": [1, 1, 0, 0],
    }
    assert counts["precision"].tolist() == [2 / 6, 2 / 5, 1, 0]
    assert counts["false_negatives"].tolist() == [3, 3, 3, 5]
    assert counts["count_error"].tolist() == [1 / 3, 0, 1, 5 / 3]
    assert counts["count_bias"].tolist() == [1 / 3, 0, -1, -5 / 3]


@pytest.mark.parametrize("pairs_at_once", [1, 100])
def test_recall_by_size_and_overlap(dataset, one_of_each, monkeypatch, pairs_at_once):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", pairs_at_once)
    counts = diagnose(*map(dataset, one_of_each)).counts(np.array([0.5]))

    def rows(key):
        return [(row["range"], row["objects"], row["recall"][0]) for row in counts[key]]

    assert rows("recall_by_size") == [
        ("under 8", 1, 0),
        ("16 to 32", 3, 1 / 3),
        ("64 to 128", 1, 1),
    ]
    assert rows("recall_by_overlap") == [
        ("none", 3, 1 / 3),
        ("under 10%", 1, 1),
        ("75% and over", 1, 0),
    ]


def test_confusion_matrix(by_hand):
    (matrix,) = confusion_matrices(by_hand, np.array([0.5]))
    assert matrix.tolist() == [[1, 1, 0, 1], [0, 1, 0, 1], [0, 0, 0, 0], [2, 1, 0, 0]]


def test_a_wrong_class_stands_until_the_right_one_appears(dataset):
    box = 0, 0, 10, 10
    predictions = dataset({"1": [(*box, "b", 0.9), (*box, "c", 0.8), (*box, "a", 0.4)]})
    diagnosis = diagnose(dataset({"1": [(*box, "a")]}), predictions)
    low, high = confusion_matrices(diagnosis, np.array([0.3, 0.5]))
    assert np.argwhere(high).tolist() == [[0, 1], [3, 2]]
    assert np.argwhere(low).tolist() == [[0, 0], [3, 1], [3, 2]]
    errors = diagnosis.counts(np.array([0.3, 0.5]))["errors"]
    assert (errors["wrong_class"].tolist(), errors["duplicate"].tolist()) == ([0, 1], [2, 1])


def test_worst_images_and_labelling_gaps(by_hand):
    found = by_hand.aligned.predictions
    counted = replace(by_hand.aligned, predictions=found.select(found.scores >= 0.5))
    assert Diagnosis.of(counted, 0.5).worst_images(5) == [(0, 2, 3), (1, 1, 1)]
    gaps = by_hand.labelling_gaps()
    assert by_hand.aligned.predictions.boxes[gaps].tolist() == [[150, 20, 180, 50]]


@pytest.mark.parametrize(("found", "gaps"), [(10, [0.9]), (3, [])])
def test_only_a_model_that_finds_a_class_may_question_its_labels(dataset, found, gaps):
    objects = [(50 * n, 0, 50 * n + 40, 40, "a") for n in range(10)]
    alone, faint, part = (0, 90, 40, 130), (90, 90, 130, 130), (5, 5, 15, 15)
    false_alarms = [(*alone, "a", 0.9), (*faint, "a", 0.3), (*part, "a", 0.9)]
    predictions = dataset({"1": [*((*box, 0.8) for box in objects[:found]), *false_alarms]})
    diagnosis = diagnose(dataset({"1": objects}), predictions)
    assert diagnosis.aligned.predictions.scores[diagnosis.labelling_gaps()].tolist() == gaps


@pytest.mark.parametrize("seed", range(5))
def test_counts_at_a_threshold_are_those_of_the_boxes_above_it(crowd, seed):
    truth, predictions = crowd(seed)
    diagnosis, thresholds = diagnose(truth, predictions), np.array([0, 0.3, 0.75])
    counts, matrices = diagnosis.counts(thresholds), confusion_matrices(diagnosis, thresholds)
    by_class = [diagnosis.counts(thresholds, label) for label in range(3)]

    for index, (threshold, matrix) in enumerate(zip(thresholds, matrices, strict=True)):
        # Flagging a prediction as an ignore region takes it out.
        above = [
            each if each.scores is None else replace(each, ignore=each.scores < threshold)
            for each in predictions.annotations
        ]
        again = diagnose(truth, replace(predictions, annotations=tuple(above)))
        for kind, numbers in again.counts(np.array([0]))["errors"].items():
            assert counts["errors"][kind][index] == numbers[0]
            assert sum(each["errors"][kind][index] for each in by_class) == numbers[0]
        scores = score(truth, predictions, min_conf=threshold)
        assert counts["count_error"][index] == pytest.approx(scores.count_error)

        said = again.aligned.predictions.labels[again.kinds != Outcome.IGNORED]
        true = again.aligned.objects.labels
        assert (matrix >= 0).all()
        confused = matrix[:3, :3].sum(axis=1) - matrix.diagonal()[:3]
        assert [each["errors"]["wrong_class"][index] for each in by_class] == confused.tolist()
        assert matrix.trace() == counts["true_positives"][index] == (again.matches >= 0).sum()
        assert matrix.sum(axis=0)[:3].tolist() == np.bincount(said, minlength=3).tolist()
        assert matrix.sum(axis=1)[:3].tolist() == np.bincount(true, minlength=3).tolist()
