import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import tensorbox

TINY = {
    "recipe": "tuned",
    "slim_basename": "resnet18",
    "use_lstm": True,
    "use_rezoom": True,
    "slim_ckpt": "random",
    "slim_top_lname": "stem",
    "image_scale": 1,
    "image_width": 64,
    "image_height": 64,
    "batch_size": 2,
    "rnn_len": 2,
    "later_feat_channels": 16,
    "early_feat_channels": 8,
    "lstm_size": 16,
    "logging": {"display_iter": 5, "save_iter": 5, "validate_iter": 10},
    "solver": {"max_iter": 20, "learning_rate": 0.002},
}
PLAIN = TINY | {"use_lstm": False, "use_rezoom": False, "rnn_len": 1}
PLAIN["solver"] = TINY["solver"] | {"opt": "Adam"}


def write_squares(folder, names=("red", "blue"), images=6):
    """Images with a square of each class, coloured by its name."""
    colours = {"red": (230, 40, 40), "blue": (40, 40, 230), "green": (40, 230, 40)}
    random, entries = np.random.default_rng(0), []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(images):
        image, rects = random.integers(90, 140, (64, 64, 3), np.uint8), []
        for name, left in zip(names, random.permutation([2, 34]), strict=True):
            x, y, side = int(left + random.integers(8)), int(random.integers(40)), 20
            image[y : y + side, x : x + side] = colours[name]
            rects.append({"x1": x, "y1": y, "x2": x + side, "y2": y + side, "label": name})
        Image.fromarray(image).save(folder / f"{number}.png")
        entries.append({"image_path": f"{number}.png", "rects": rects})
    (folder / "boxes.json").write_text(json.dumps(entries))
    return folder / "boxes.json"


class Tiny:
    """Trains a network that takes a few milliseconds a step."""

    write_squares = staticmethod(write_squares)

    def __init__(self, folder, hypes):
        self.started = []
        self.boxes = write_squares(folder / "squares")
        self.hypes = folder / "tiny.json"
        data = {"train_idl": str(self.boxes), "test_idl": str(self.boxes)}
        self.hypes.write_text(json.dumps(hypes | {"data": data}))

    def close(self):
        for process in self.started:
            process.kill()
            process.communicate()

    def train(self, logdir, overrides=None, **arguments):
        return tensorbox.train(self.hypes, logdir=logdir, overrides=overrides, **arguments)

    def start(self, *words, before=(), **options):
        """The command in a process of its own, with its two outputs joined."""
        command = [*before, sys.executable, "-m", "tensorbox", "train", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.started.append(subprocess.Popen(command, **pipes, **options))
        return self.started[-1]

    @staticmethod
    def read_until(process, text):
        lines = []
        while not lines or text not in lines[-1]:
            lines.append(process.stdout.readline())
            assert lines[-1], "".join(lines)

    @staticmethod
    def contents(folder):
        from tensorbox.runs import list_checkpoints
        from tensorbox.runs.tensors import read_contents

        return read_contents(list_checkpoints(folder)[-1])

    @staticmethod
    def metrics(folder):
        return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    with closing(Tiny(tmp_path_factory.mktemp("tiny"), TINY)) as trainer:
        yield trainer


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """For tests of the run and not of the network: this one is traced in half the time."""
    with closing(Tiny(tmp_path_factory.mktemp("plain"), PLAIN)) as trainer:
        yield trainer


@pytest.fixture(scope="session")
def finished_run(tiny, tmp_path_factory):
    """Twenty unbroken steps. Copy it before changing it."""
    return tiny.train(tmp_path_factory.mktemp("finished"), {"logging.keep_checkpoints": None})
