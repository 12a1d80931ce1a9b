import contextlib
import io
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from tensorbox.boxes import ious, nearby_blocks
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation import matching
from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.matching import match_maximum
from tensorbox.evaluation.metrics import score

BOX, OTHER, FAR = (0, 0, 10, 10), (20, 0, 30, 10), (50, 50, 60, 60)


def coco_precisions(truth, predictions):
    def records(dataset):
        for image, each in enumerate(dataset.annotations):
            for index, (x1, y1, x2, y2) in enumerate(each.boxes):
                yield {
                    "image_id": image,
                    "category_id": int(each.labels[index]),
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": int(each.ignore[index]),
                    "score": None if each.scores is None else each.scores[index],
                }

    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": image} for image in range(len(truth.annotations))],
            "categories": [{"id": label} for label in range(len(truth.classes))],
            "annotations": [each | {"id": n} for n, each in enumerate(records(truth), start=1)],
        }
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(list(records(predictions))), "bbox")
        evaluation.params.maxDets = [300]
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval["precision"][..., 0, 0].mean(axis=1)  # [iou, class], -1 without objects


@pytest.mark.parametrize(("seed", "boxes"), [*((seed, 60) for seed in range(8)), (8, 1200)])
def test_ap_equals_pycocotools(crowd, seed, boxes):
    truth, predictions = crowd(seed, boxes=boxes)
    expected = coco_precisions(truth, predictions)
    labelled = expected[0] >= 0

    scores = score(truth, predictions, iou_threshold=0.3)

    assert 0.05 < scores.ap < 0.95
    assert scores.ap == pytest.approx(expected[:, labelled].mean(), abs=1e-9)
    assert scores.ap50 == pytest.approx(expected[0, labelled].mean(), abs=1e-9)
    assert scores.ap75 == pytest.approx(expected[5, labelled].mean(), abs=1e-9)
    by_class = {name: ap for name, ap in zip(truth.classes, expected[0], strict=True) if ap >= 0}
    assert {name: each.ap50 for name, each in scores.classes.items()} == pytest.approx(by_class)


def test_the_work_on_an_image_grows_with_its_boxes_and_not_with_their_square():
    def pairs_looked_at(count):
        corners = np.random.default_rng(0).uniform(0, 30 * count**0.5, (count, 2))
        boxes = np.r_[np.c_[corners, corners + 40], [[0, 0, 1e4, 1e4]]]
        return sum(len(rows) * len(columns) for rows, columns in nearby_blocks(boxes, boxes))

    assert pairs_looked_at(20_000) < 15 * pairs_looked_at(2_000)


def test_blocks_hold_every_overlapping_pair_once():
    random = np.random.default_rng(0)
    corners = random.uniform(0, 500, (700, 2))
    first, second = np.split(np.c_[corners, corners + random.lognormal(3, 1, (700, 2))], 2)
    times = np.zeros((350, 350), int)
    for rows, columns in nearby_blocks(first, second, 200):
        times[np.ix_(rows, columns)] += 1
    assert (times[ious(first, second) > 0] == 1).all()
    assert times.max() == 1 > 2 * times.mean()


def test_boxes_piled_past_the_limit_are_refused(dataset, monkeypatch):
    monkeypatch.setattr(matching, "MAX_PAIRS_PER_IMAGE", 99)
    with pytest.raises(TensorBoxError, match=r"pile\.png: more than 99 pairs"):
        score(
            dataset({"pile.png": [(*BOX, "a")] * 10}), dataset({"pile.png": [(*BOX, "a", 1)] * 10})
        )


def test_the_size_of_blocks_changes_nothing(crowd, monkeypatch):
    whole = score(*crowd(0))
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 30)
    assert score(*crowd(0)) == whole


@pytest.mark.parametrize("iou_threshold", [0.5, 1])
def test_perfect_predictions_of_500_boxes_an_image_score_one(dataset, iou_threshold):
    boxes = [
        (x * 7.1, y * 7.3, x * 7.1 + 9, y * 7.3 + 9, "a") for x in range(25) for y in range(20)
    ]
    scored = [(*box, 0.5 + n / 1000) for n, box in enumerate(boxes)]
    truth, predictions = dataset({"1": boxes, "2": boxes}), dataset({"1": scored, "2": scored})

    s = score(truth, predictions, iou_threshold)

    assert (s.ap50, s.ap, s.precision, s.recall, s.f1, s.equal_error_rate) == (1,) * 6
    assert (s.count_error, s.log_average_miss_rate, s.threshold) == (0, 0, 0.5)


def test_figures_worked_by_hand(dataset):
    truth = dataset({"1": [(*BOX, "a"), (*OTHER, "a")], "2": [(*BOX, "a"), (*OTHER, "a")]})
    first = [(*BOX, "a", 0.9), (*FAR, "a", 0.8), (*OTHER, "a", 0.7)]
    predictions = dataset({"1": first, "2": [(*BOX, "a", 0.6), (*FAR, "a", 0.1)]})

    s = score(truth, predictions)

    assert (s.threshold, s.precision, s.recall, s.f1) == (0.6, 0.75, 0.75, 0.75)
    assert s.equal_error_rate == 0.75
    assert s.ap50 == pytest.approx((26 * 1 + 50 * 0.75) / 101)
    assert s.count_error == 1  # one too many and one too few do not cancel
    assert score(truth, predictions, min_conf=0.85).count_error == 1.5
    # Fault 13. Half a false alarm an image is allowed only at the last two of the nine points.
    assert s.log_average_miss_rate == pytest.approx((0.75**7 * 0.25**2) ** (1 / 9))


def test_no_threshold_parts_equal_scores(dataset):
    s = score(dataset({"1": [(*BOX, "a")]}), dataset({"1": [(*BOX, "a", 0.5), (*FAR, "a", 0.5)]}))
    assert (s.precision, s.recall) == (0.5, 1)


@pytest.mark.parametrize(("region_class", "precision"), [("a", 1), (None, 1), ("b", 1 / 3)])
def test_ignore_regions_are_neither_misses_nor_false_alarms(dataset, region_class, precision):
    truth = dataset({"1": [(*BOX, "a"), (40, 40, 90, 90, region_class, "ignore")]})
    inside = [(*FAR, "a", 0.9), (70, 70, 80, 80, "a", 0.8)]

    s = score(truth, dataset({"1": [*inside, (*BOX, "a", 0.7)]}))

    assert (s.objects, s.recall, s.precision) == (1, 1, precision)
    assert s.ap == pytest.approx(precision)
    assert s.count_error == (0 if precision == 1 else 2)


def test_classes_go_by_name_and_images_by_path(dataset):
    truth = dataset({"1": [(*BOX, "a")], "2": [(*OTHER, "b")]}, ("a", "b"))
    predictions = dataset({"2": [(*OTHER, "b", 0.9)], "1": [(*BOX, "a", 0.9)]}, ("z", "b", "a"))
    assert score(truth, predictions).ap == 1


@pytest.mark.parametrize(
    ("true", "said", "ap"), [("head", "object", 1), ("object", "head", 1), ("head", "car", 0)]
)
def test_an_unnamed_class_is_the_other_sides_only_one(dataset, true, said, ap):
    truth = dataset({"1": [(*BOX, true)]}, (true,))
    assert score(truth, dataset({"1": [(*BOX, said, 0.9)]}, (said,))).ap == ap


@pytest.mark.parametrize("predicted", [{}, {"1": []}, {"1": [(*FAR, "a", 0.9)]}])
@pytest.mark.parametrize("labelled", [{}, {"1": []}, {"1": [(*BOX, "a")]}])
def test_nothing_found_scores_zero(dataset, labelled, predicted):
    s = score(dataset(labelled), dataset(predicted))
    assert (s.ap50, s.ap, s.precision, s.recall, s.f1, s.equal_error_rate) == (0,) * 6
    assert (s.threshold, s.log_average_miss_rate) == (0.5, 1)


def test_boxes_without_a_size_are_dropped(dataset):
    """Fault 18: a young model predicts them."""
    broken = [(5, 5, 5, 9), (9, 9, 2, 2), (0, 0, np.nan, 9), (0, 0, np.inf, 9)]
    predictions = dataset({"1": [*((*box, "a", 0.9) for box in broken), (*BOX, "a", 0.1)]})
    assert score(dataset({"1": [(*BOX, "a")]}), predictions).ap == 1


@pytest.mark.parametrize("seed", range(5))
def test_match_most_equals_scipy_at_every_threshold(crowd, seed):
    aligned = AlignedBoxes.of(*crowd(seed, images=2, objects=40, boxes=90))
    found, objects = aligned.predictions, aligned.objects
    edges = ious(found.boxes, objects.boxes) >= 0.15
    edges &= (found.labels[:, None] == objects.labels) & (found.images[:, None] == objects.images)

    hits = np.cumsum(match_maximum(aligned, 0.15) >= 0)

    prefixes = (csr_array(edges[: end + 1]) for end in range(len(found)))
    assert hits.tolist() == [(maximum_bipartite_matching(each) >= 0).sum() for each in prefixes]


def test_scoring_imports_nothing_heavy():
    heavy = "{'tensorflow', 'matplotlib', 'jinja2'}"
    code = f"import sys, tensorbox.evaluation.metrics; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_count_errors_of_images_and_classes_do_not_cancel_but_the_bias_does(dataset):
    box = 0, 0, 9, 9
    truth = dataset({"1": [(*box, "a")] * 3, "2": [(*box, "b")]})
    found = dataset({"1": [(*box, "a", 0.3), (*box, "b", 0.6)], "2": [(*box, "b", 0.6)] * 2})

    own = score(truth, found, min_conf=0.5, thresholds={"a": 0.2})
    assert (own.counted, own.relative_count_bias, own.relative_count_error) == (4, 0, 1)
    by_class = [(c.min_conf, c.relative_count_bias) for c in own.classes.values()]
    assert by_class == [(0.2, -2 / 3), (0.5, 2)]
    assert score(truth, found, min_conf=0.5).relative_count_bias == -0.25
