from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.average_precision import COCO_IOUS, average_precisions
from tensorbox.evaluation.matching import match
from tensorbox.evaluation.metrics import score
from tensorbox.evaluation.uncertainty import Bootstrap, cautions


def repeated(dataset, repeats):
    images = [
        replace(image, path=Path(f"{image.path}-{copy}"))
        for image, times in zip(dataset.annotations, repeats, strict=True)
        for copy in range(times)
    ]
    return replace(dataset, annotations=tuple(images))


def found_or_not(dataset, found, name="{}.png"):
    """An image for each of `found`, with one object that is found or missed: AP is the recall."""
    boxes = {name.format(n): (20 * n, 0, 20 * n + 10, 10, "a") for n in range(len(found))}
    said = {k: [(*box, 0.9)] * int(hit) for (k, box), hit in zip(boxes.items(), found, strict=True)}
    return dataset({name: [box] for name, box in boxes.items()}), dataset(said)


@pytest.mark.parametrize("seed", range(3))
def test_a_resample_scores_like_a_set_with_those_images_repeated(crowd, seed):
    truth, predictions = crowd(seed)
    random = np.random.default_rng(seed)
    untied = [replace(a, scores=random.random(len(a.boxes))) for a in predictions.annotations]
    predictions = replace(predictions, annotations=tuple(untied))
    aligned, repeats = AlignedBoxes.of(truth, predictions), Bootstrap.of(truth).repeats[:4]

    _, aps = average_precisions(aligned, match(aligned, COCO_IOUS), repeats)

    expected = [score(repeated(truth, row), repeated(predictions, row)).ap for row in repeats]
    assert aps[1:].mean(axis=1) == pytest.approx(expected, abs=1e-9)


def test_the_interval_is_the_binomial_one_where_ap_is_a_share(dataset):
    truth, predictions = found_or_not(dataset, np.arange(400) % 2)
    scores = score(truth, predictions, bootstrap=Bootstrap.of(truth))
    margin = 1.96 * np.sqrt(0.25 / 400)
    assert scores.ap_interval == pytest.approx((scores.ap - margin, scores.ap + margin), abs=0.006)
    assert scores.classes["a"].ap50_interval == scores.ap50_interval
    assert cautions(truth, Bootstrap.of(truth)) == []


def test_frames_of_one_video_are_not_taken_for_independent_images(dataset):
    widths = []
    for name in ("photo{}.png", "frame{}.png"):
        truth, predictions = found_or_not(dataset, np.arange(200) // 50 % 2, name)
        widths.append(np.ptp(score(truth, predictions, bootstrap=Bootstrap.of(truth)).ap_interval))
    assert widths[1] > 3 * widths[0]
    (caution,) = cautions(truth, Bootstrap.of(truth))
    assert "200 of the 200 test images look alike or are frames" in caution


def test_two_images_get_a_caution_and_no_interval(dataset):
    truth, predictions = found_or_not(dataset, [1, 0])
    assert score(truth, predictions, bootstrap=Bootstrap.of(truth)).ap_interval is None
    assert "tiny: 2 images with 2 objects" in cautions(truth, Bootstrap.of(truth))[0]


def test_a_rare_class_gets_a_caution(dataset):
    truth = dataset({f"{n}": [(20 * n, 0, 20 * n + 9, 9, "ab"[n < 3])] for n in range(120)})
    (caution,) = cautions(truth, Bootstrap.of(truth))
    assert caution.endswith(": b (3).")


def test_the_count_bias_has_the_interval_of_a_ratio_estimator(dataset):
    random = np.random.default_rng(0)
    objects = random.integers(5, 30, 60)
    counted = random.binomial(objects, random.uniform(0.5, 1, 60))
    truth, found = (
        dataset(
            {
                f"{n}/a.png": [(n, 9 * k, n + 5, 9 * k + 5, "a") for k in range(number)]
                for n, number in enumerate(numbers)
            }
        )
        for numbers in (objects, counted)
    )
    scores = score(truth, found, min_conf=0, bootstrap=Bootstrap.of(truth))

    ratio = counted.sum() / objects.sum()
    margin = 2.001 * (counted - ratio * objects).std(ddof=1) / objects.mean() / 60**0.5
    expected = ratio - 1 - margin, ratio - 1 + margin
    assert scores.relative_count_bias_interval == pytest.approx(expected, abs=0.12 * margin)
