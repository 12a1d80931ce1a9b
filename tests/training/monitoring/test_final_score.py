"""A real run's closing score and thresholds are those that `evaluate` then finds."""

from dataclasses import replace

import pytest

import tensorbox
from tensorbox.runs import find_checkpoint
from tensorbox.training.monitoring import selection

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("best", [pytest.param(20, marks=pytest.mark.engine("onnx")), 10])
def test_the_best_checkpoint_gets_the_thresholds_of_the_whole_test_set(
    plain, tmp_path, monkeypatch, capsys, best
):
    real, aps = selection.score, iter([float(best == 10), 0.5])

    def score(*given):  # the two validations choose `best`; the final score is real
        scores = real(*given)
        return replace(scores, ap=next(aps, scores.ap))

    monkeypatch.setattr(selection, "score", score)
    run = plain.train(tmp_path, {"logging.validate_images": 2})

    final, detector = plain.contents(run).state.final, tensorbox.Detector.load(run)
    assert (find_checkpoint(run).step, final.images) == (best, 6)
    assert (detector.threshold, detector.thresholds) == (final.threshold, final.thresholds)
    assert f"count bias {final.count_bias:+z.0%}" in capsys.readouterr().out
    scores = tensorbox.evaluate(run, out=tmp_path / "scores")
    found = scores.ap, scores.relative_count_bias, scores.relative_count_error
    assert found == pytest.approx((final.ap, final.count_bias, final.count_error))
