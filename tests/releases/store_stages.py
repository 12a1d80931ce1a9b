"""Store a run that was stopped between its two stages, for every later release to resume.

    python tests/releases/store_stages.py

Its checkpoint also holds the ranges that `solver.quantize` learns. Run it once, when
`FORMAT_VERSION` has risen. The folders of earlier formats never change.
"""

import runpy
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import tensorbox
from tensorbox.hypes import FORMAT_VERSION
from tensorbox.training.monitoring.recorder import Recorder

HERE = Path(__file__).absolute().parent
STAGES = [{"solver.max_iter": 5, "solver.quantize": 1.0}, {"solver.max_iter": 3, "batch_size": 1}]
KEYS = {"stages": STAGES, "grid_levels": 2, "logging.display_iter": 1000}


def save_and_stop(*arguments, save=Recorder.save):
    save(*arguments)
    signal.raise_signal(signal.SIGINT)


if __name__ == "__main__":
    hypes = runpy.run_path(str(HERE.parent / "training/conftest.py"))["TINY"]
    with tempfile.TemporaryDirectory() as scratch:
        then = shutil.copytree(HERE / f"format_{FORMAT_VERSION}", Path(scratch, "then"))
        boxes, logdir = then / "squares/boxes.json", Path(scratch, "runs")
        with mock.patch.object(Recorder, "save", save_and_stop), suppress(KeyboardInterrupt):
            tensorbox.train(
                hypes | {"solver": {}},
                weights=then / "run",
                train_boxes=boxes,
                test_boxes=boxes,
                logdir=logdir,
                overrides=KEYS,
            )
        (run,) = logdir.iterdir()
        for path in run.rglob("*.json"):
            path.write_text(path.read_text().replace(scratch, "/elsewhere"))
        out = HERE / f"stages_{FORMAT_VERSION}"
        shutil.copytree(run, out, ignore=shutil.ignore_patterns(".*", "*.jpg"))
