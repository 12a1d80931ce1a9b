import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tensorbox.annotations import Annotation, Dataset
from tensorbox.boxes import ious
from tensorbox.evaluation.metrics import score
from tensorbox.hypes.sections import Stitch
from tensorbox.inference import stitching
from tensorbox.inference.export import graph_stitching
from tensorbox.system.runtime import tf


def rule_of(tau, average, max_boxes, votes=1, overlap=1):
    return Stitch(tau=tau, average=average, max_boxes=max_boxes, votes=votes, overlap=overlap)


@cache
def traced(rnn_len, classes, rule):
    signature = [tf.TensorSpec([None, rnn_len, 4]), tf.TensorSpec([None, rnn_len, classes])]
    return tf.function(
        lambda *grid: graph_stitching.stitch(*grid, rule), signature, autograph=False
    )


def in_graph(boxes, scores, rule):
    return stitching.Found(*(x.numpy() for x in traced(*scores.shape[1:], rule)(boxes, scores)))


@pytest.fixture(params=[in_graph, stitching.stitch], ids=["graph", "numpy"])
def stitch(request):
    """Takes cells as lists of up to two (x1, x2, score); all boxes span 0 to 10 in y."""

    def run(*cells, tau=0.5, average=False, max_boxes=10, votes=1):
        grid = np.array([[*cell, (0, 0, 0)][:2] for cell in cells], np.float32)
        x1, x2, scores = np.moveaxis(grid, -1, 0)
        boxes = np.stack([x1, np.zeros_like(x1), x2, np.full_like(x1, 10)], axis=-1)
        found = request.param(boxes, scores[..., None], rule_of(tau, average, max_boxes, votes))
        rows = np.column_stack([found.boxes[:, [0, 2]], found.scores]).astype(float)
        return [tuple(row) for row in rows.round(4).tolist()]

    return run


def by_definition(boxes, scores, tau, average, max_boxes, votes, most_overlap=1):
    """The rule, word for word."""
    places = [place for place in np.ndindex(scores.shape) if scores[place] >= 0.001]
    undecided, rows = sorted(places, key=lambda place: -scores[place]), []
    patches = set()
    for place in list(undecided):
        x1, y1, x2, y2 = boxes[place[:2]]
        side = 2 ** int(np.log2(x2 - x1 + y2 - y1 + 1)) / 4
        patch = place[2], side, (x1 + x2) / 2 // side, (y1 + y2) / 2 // side
        if scores[place] < 0.1 and patch in patches:
            undecided.remove(place)
        patches.add(patch)
    while undecided:
        kept, group = undecided.pop(0), []
        overlap = ious(boxes[kept[:2]][None], boxes.reshape(-1, 4)).reshape(boxes.shape[:2])
        for cell in set(range(len(boxes))) - {kept[0]}:
            rivals = [place for place in undecided if (place[0], place[2]) == (cell, kept[2])]
            if rivals := [place for place in rivals if overlap[place[:2]] > tau]:
                best = max(rivals, key=lambda place: overlap[place[:2]] * scores[place] ** 0.25)
                undecided.remove(best)
                group.append(best)
        agreeing = 1 + sum(scores[each] * overlap[each[:2]] ** 4 for each in group) / scores[kept]
        share = min(1, agreeing / votes) ** 0.5
        group = [kept, *group] if average else [kept]
        box = np.average([boxes[each[:2]] for each in group], 0, [scores[each] for each in group])
        rows.append([*box, max(share * scores[kept], 0.001), kept[2]])
    rows = np.array(sorted(rows, key=lambda row: -row[4]))
    crowded = (ious(rows[:, :4], rows[:, :4]) > most_overlap) & (rows[:, 5] == rows[:, 5:])
    halved = np.tril(crowded, -1).any(axis=1)
    rows[halved, 4] = np.maximum(rows[halved, 4] / 2, 0.001)
    return np.array(sorted(rows, key=lambda row: -row[4])[:max_boxes])


@pytest.mark.parametrize(
    ("rnn_len", "classes", "settings"),
    [
        (3, 2, (0.5, True, 200, 1)),
        (1, 3, (0.0, False, 12, 1)),
        (4, 1, (0.25, True, 9, 4)),
        (2, 2, (0.65, True, 15, 1, 0.3)),
    ],
)
def test_both_forms_follow_the_rule_on_random_crowds(rnn_len, classes, settings):
    for seed in range(8):
        random = np.random.default_rng(seed)
        corner = random.uniform(-60, 60, (9, 2))
        objects = np.hstack([corner, corner + np.exp(random.uniform(2.5, 5, (9, 2)))])
        boxes = objects[random.integers(9, size=(24, rnn_len))]
        boxes = (boxes + random.uniform(-5, 5, boxes.shape)).astype(np.float32)
        scores = random.random((24, rnn_len, classes), np.float32) ** 4
        expected = by_definition(boxes, scores, *settings)
        for form in (in_graph, stitching.stitch):
            np.testing.assert_allclose(
                np.column_stack(form(boxes, scores, rule_of(*settings))), expected, atol=1e-3
            )


@pytest.mark.parametrize("form", [in_graph, stitching.stitch], ids=["graph", "numpy"])
def test_across_classes_an_object_keeps_one_class_above_a_tenth(form):
    def run(cells, across):
        boxes = np.float32([[[x, 0, x + 10, 10] for x, _ in cell] for cell in cells])
        scores = np.float32([[each for _, each in cell] for cell in cells])
        found = form(boxes, scores, Stitch(tau=0.5, votes=1, average=False, across_classes=across))
        rows = zip(found.boxes[:, 0], found.labels, found.scores.astype(float), strict=True)
        return [(x, label, round(score, 3)) for x, label, score in rows]

    cells = [
        [(0, [0.6, 0.9, 0.05]), (1, [0, 0.8, 0])],  # two objects of one class, one of them in doubt
        [(2, [0, 0, 0.7]), (6, [0.5, 0, 0])],  # a third class for the same place, and a neighbour
    ]
    assert run(cells, across=True) == [
        *[(0, 1, 0.9), (1, 1, 0.8), (6, 0, 0.5)],
        *[(2, 2, 0.1), (0, 0, 0.1)],
    ]
    assert [score for _, _, score in run(cells, across=False)] == [0.9, 0.8, 0.7, 0.6, 0.5]
    assert run([[(0, [0, 0, 0])] * 2], across=True) == []


@pytest.mark.parametrize("form", [in_graph, stitching.stitch], ids=["graph", "numpy"])
def test_a_box_that_overlaps_better_ones_of_its_class_is_halved_once(form):
    boxes = np.float32([[[x, 0, x + 10, 10] for x in (0, 4, 3, 8, 1)]])
    scores = np.float32([[[0.9, 0], [0.8, 0], [0.7, 0], [0.6, 0], [0, 0.5]]])
    found = form(boxes, scores, Stitch(votes=1, overlap=0.4, across_classes=False))
    assert found.boxes[:, 0].tolist() == [0, 1, 4, 3, 8]  # the last overlaps only a halved one
    assert found.scores.tolist() == pytest.approx([0.9, 0.5, 0.4, 0.35, 0.3])


def test_a_box_that_cells_agree_on_outranks_a_surer_one_that_stands_alone(stitch):
    alone, agreed = [(40, 50, 0.9)], [(0, 10, 0.6)]
    assert stitch(alone, *[agreed] * 5, votes=4) == [(0, 10, 0.6), (40, 50, 0.45)]
    assert stitch(alone, *[agreed] * 5, votes=4, max_boxes=1) == [(0, 10, 0.6)]


def test_overlapping_objects_survive_when_one_cell_sees_both(stitch):
    first, second = [(0, 10, 0.9), (1, 11, 0.8)], [(1, 11, 0.7), (0, 10, 0.6)]
    assert stitch(first, second) == [(0, 10, 0.9), (1, 11, 0.8)]


def test_overlapping_objects_are_lost_when_no_cell_sees_both(stitch):
    """Fault 8, a limit of the method."""
    assert stitch([(0, 10, 0.9)], [(1, 11, 0.8)]) == [(0, 10, 0.9)]


def test_a_cancelled_box_cancels_nothing(stitch):
    chain = [[(3 * n, 3 * n + 10, 0.9 - n / 10)] for n in range(7)]
    assert [x1 for x1, _, _ in stitch(*chain)] == [0, 6, 12, 18]


def test_a_cancelled_box_stays_cancelled(stitch):
    """Fault 6: the original let the weak box take the pairing, and brought its sibling back."""
    kept = stitch([(0, 10, 0.95)], [(2, 12, 0.9), (0, 10, 0.12)])
    assert kept == [(0, 10, 0.95), (0, 10, 0.12)]


def test_of_a_heap_of_faint_boxes_the_best_stays(stitch):
    assert stitch([(0, 10, 0.02), (0.5, 10, 0.03)], [(40, 50, 0.01)]) == [
        (0.5, 10, 0.03),
        (40, 50, 0.01),
    ]


def test_the_surer_box_wins_and_reports_its_own_score(stitch):
    """Fault 7."""
    assert stitch([(0, 10, 0.81)], [(1, 11, 0.99)]) == [(1, 11, 0.99)]


def test_boxes_without_a_size_are_dropped(stitch):
    """Faults 9 and 18."""
    broken = [[(5, 5, 0.9), (9, 2, 0.9)], [(np.nan, 4, 0.9), (0, np.inf, 0.9)], [(0, 9, np.nan)]]
    assert stitch(*broken) == []
    assert stitch(*broken, [(0, 10, 0.5)]) == [(0, 10, 0.5)]


def test_coordinates_keep_their_fractions(stitch):
    """Fault 10."""
    assert stitch([(0.25, 10.75, 0.5)]) == [(0.25, 10.75, 0.5)]


def test_boxes_go_down_to_a_thousandth_and_up_to_the_limit(stitch):
    cells = [[(20 * n, 20 * n + 9, each)] for n, each in enumerate([0.0009, 0.0011, 0.5, 0.7])]
    assert [row[2] for row in stitch(*cells)] == [0.7, 0.5, 0.0011]
    assert [row[2] for row in stitch(*cells, max_boxes=2)] == [0.7, 0.5]


def test_averaging_weighs_by_score(stitch):
    assert stitch([(0, 10, 0.75)], [(2, 12, 0.25)], average=True) == [(0.5, 10.5, 0.75)]


def test_the_pairs_examined_grow_in_step_with_the_boxes():
    def pairs(side):
        corner = np.random.default_rng(0).uniform(0, 10 * side, (side**2, 2))
        boxes, labels = np.hstack([corner, corner + 30]), np.zeros(side**2, np.int32)
        graph, _ = graph_stitching._near_pairs(tf.constant(boxes, tf.float32), labels, 0.5)
        return np.array([len(graph), len(stitching.near_pairs(boxes, labels, 0.5)[0])])

    assert (pairs(120) < 1.2 * 16 * pairs(30)).all()


@pytest.fixture(scope="module")
def recorded(shared):
    """For each of the original's grids: our boxes and scores, its own, and the truth."""
    folder = shared / "tensorbox-reference/stitch"
    grids, results = np.load(folder / "grids.npz"), {}
    for case in json.loads((folder / "cases.json").read_text()):
        name, side = case["name"], case["region_size"]
        row, column = np.divmod(np.arange(300), case["grid_width"])
        offset, size = np.split(grids[f"{name}.boxes"], 2, axis=-1)
        centre = offset + (np.column_stack([column, row])[:, None] + 0.5) * side
        boxes = np.concatenate([centre - size / 2, centre + size / 2], -1).astype(np.float32)
        scores = grids[f"{name}.confidences"][..., None].astype(np.float32)
        found = stitching.stitch(boxes, scores, rule_of(case["tau"], False, 1000))
        ours = np.column_stack(found[:2])
        results[name] = ours, grids[f"{name}.stitched"], grids[f"{name}.truth"]
    return results


def test_on_the_recorded_grids_ap_is_no_lower_than_the_originals(recorded):
    def dataset(which):
        annotations = []
        for name, arrays in recorded.items():
            rows = arrays[which].astype(float)
            zeros, scores = np.zeros(len(rows), np.int32), rows[:, 4] if which < 2 else None
            if name.startswith("BloodImage"):
                annotations.append(
                    Annotation(Path(name).absolute(), rows[:, :4], zeros, zeros > 0, scores)
                )
        return Dataset(tuple(annotations), ("object",), Path())

    ours, theirs = score(dataset(2), dataset(0)), score(dataset(2), dataset(1))
    assert ours.images == 24
    assert ours.ap50 >= theirs.ap50
    assert ours.ap >= theirs.ap


def test_the_recorded_faults_are_gone(recorded):
    scores = {
        name: ours[:, 4].astype(float).round(3).tolist() for name, (ours, _, _) in recorded.items()
    }
    assert scores["nothing"] == []
    assert scores["negative_size"] == [0.9]  # under a pixel wide; the inside-out one is gone
    assert scores["two_cells_one_object"] == [0.99]
    assert scores["first_come"] == [0.99]
    assert len(scores["one_cell_two_objects"]) == 2
    assert scores["late_duplicate"] in ([0.95], [0.95, 0.003])
    assert scores["weak_and_strong"] == [0.95, 0.65]
