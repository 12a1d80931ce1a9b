"""Store a tiny classic run that held out its test image, for every later release to open.

    python tests/releases/store_classic.py

It uses only public names, so any release runs it. The folders of earlier formats never change.
"""

import json
import runpy
import shutil
import tempfile
from pathlib import Path

import tensorbox

HERE = Path(__file__).absolute().parent
KEYS = {"data.test_idl": "", "slim_ckpt": "random", "solver.opt": "Adam"}
KEYS |= {"solver.learning_rate": 0.003, "logging.display_iter": 1000, "logging.validate_iter": 1000}

if __name__ == "__main__":
    hypes = runpy.run_path(str(HERE / "program_1.py"))["CLASSIC"]
    with tempfile.TemporaryDirectory() as scratch:
        squares = shutil.copytree(HERE / "format_1/squares", Path(scratch, "squares"))
        run = tensorbox.train(
            hypes, train_boxes=squares / "boxes.json", logdir=scratch, max_iter=200, overrides=KEYS
        )
        for path in run.glob("*.json"):
            path.write_text(path.read_text().replace(scratch, "/elsewhere"))
        out = HERE / f"classic_{json.loads((run / 'hypes.json').read_text())['format_version']}"
        shutil.copytree(run, out / "run", ignore=shutil.ignore_patterns(".*", "*.jpg"))

    found = tensorbox.Detector.load(out / "run")(HERE / "format_1/squares/0.png")
    expected = {"boxes": found.boxes.tolist(), "scores": found.scores.tolist()}
    (out / "expected.json").write_text(json.dumps(expected | {"names": list(found.names)}) + "\n")
