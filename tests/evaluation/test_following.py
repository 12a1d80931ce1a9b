import json
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import tensorbox
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation import following
from tensorbox.evaluation.following import follow
from tensorbox.inference import detector
from tensorbox.runs import list_checkpoints
from tensorbox.runs.folder import held


def logged(folder):
    return [json.loads(line) for line in (folder / "scores.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_it_scores_checkpoints_as_they_come_and_ends_with_the_run(fake_run, monkeypatch):
    run, steps = fake_run(), [30, 10]
    with ExitStack() as training:
        training.enter_context(held(run))

        def train_meanwhile(seconds):
            (run / f"save.ckpt-{steps.pop()}.index").touch()
            if not steps:
                training.close()

        monkeypatch.setattr(following.time, "sleep", train_meanwhile)
        scores = follow(run)

    assert {step: each.ap for step, each in scores.items()} == {5: 1, 10: 1, 30: 1}
    assert (run / "evaluation/step-30/report.html").is_file()
    assert {path.name for path in run.glob("[!.s]*")} == {"hypes.json", "evaluation"}

    follow(run)  # a second follower replaces the first one's curves
    assert [line["step"] for line in logged(run / "evaluation")] == [5, 10, 30]
    (events,) = run.glob("evaluation/events.*")
    values = [(e.step, v.tag) for e in EventFileLoader(str(events)).Load() for v in e.summary.value]
    assert [step for step, tag in values if tag == "test/AP50"] == [5, 10, 30]


def test_it_survives_deleted_and_damaged_checkpoints(fake_run, monkeypatch, capsys, tmp_path):
    run, load = fake_run(), detector.load_engine
    for step in (1, 2):
        (run / f"save.ckpt-{step}.index").touch()

    def unlucky_load(path, *others):
        if path.name == "save.ckpt-1":
            (run / "save.ckpt-1.index").unlink()
            raise RuntimeError("a read failed half way")
        if path.name == "save.ckpt-2":
            raise TensorBoxError("it is cut short.")
        return load(path, *others)

    monkeypatch.setattr(detector, "load_engine", unlucky_load)

    assert list(follow(run, out=tmp_path / "out")) == [5]

    printed = capsys.readouterr()
    assert "Step 1: deleted" in printed.out
    assert "skipping step 2. it is cut short." in printed.err
    assert not (run / "evaluation").exists()


def test_a_run_that_never_saved_is_an_error(fake_run):
    run = fake_run()
    (run / "save.ckpt-5.index").unlink()
    with pytest.raises(TensorBoxError, match="no training is running"):
        follow(run)


@pytest.mark.slow
def test_following_a_real_training_process(label_file, tmp_path):
    images = {f"{n}.png": [(8 * n, 8, 8 * n + 24, 40, "cell")] for n in range(4)}
    labels = label_file(tmp_path / "data/boxes.json", images, (96, 64))
    keys = "slim_ckpt=random", "logging.save_iter=2", "logging.keep_checkpoints=1", "batch_size=1"
    words = ["--hypes", "overfeat", "--train_boxes", labels, "--max_iter", "7"]
    words += ["--logdir", tmp_path / "runs", *(word for key in keys for word in ("--set", key))]

    with subprocess.Popen([sys.executable, "-m", "tensorbox", "train", *words]) as training:
        while not (started := list(tmp_path.glob("runs/*/hypes.json"))):
            assert training.poll() is None
            time.sleep(0.05)
        run = started[0].parent
        scores = follow(run)

    assert training.returncode == 0
    last = list_checkpoints(run)[-1]
    assert max(scores) == last.step == 7
    assert tensorbox.evaluate(last.prefix, show_suppressed=True) == scores[7]
    assert (run / "images_held_out_7/report.html").is_file()
