"""A reader who types the commands of a page, with a stand-in for BCCD and a tiny network."""

import contextlib
import io
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tensorbox.cli import main

ROOT = Path(__file__).parents[2]
CELLS = {  # the colour and the radius of each class
    "RBC": ((210, 70, 70), 36),
    "WBC": ((70, 60, 200), 48),
    "Platelets": ((40, 150, 60), 26),
}
TINY = {
    **{"slim_basename": "resnet18", "slim_ckpt": "random", "slim_top_lname": "layer1.0"},
    **{"later_feat_channels": 16, "early_feat_channels": 8, "lstm_size": 16, "small_box_px": 10},
    **{"image_width": 64, "image_height": 64, "batch_size": 4},
    **{"logging.validate_iter": 1000, "logging.display_iter": 150},
    **{"solver.learning_rate": 0.01, "solver.average_decay": 0.9},
}
# Only the guide's first run has to find anything. Later ones leave out what is slow to build.
FIRST_STEPS, LATER_STEPS = 300, 5
LATER = {"use_lstm": "false", "use_rezoom": "false", "slim_top_lname": "stem"}


def slide(random):
    """A 640x480 JPEG and its VOC labels: four columns of three cells, four of each class."""
    image, objects = Image.new("RGB", (640, 480), (215, 205, 195)), ""
    for place, name in enumerate(random.permutation([*CELLS] * 4)):
        colour, radius = CELLS[name]
        centre = np.array([place % 4, place // 4]) * 160 + 80 + random.integers(-25, 26, 2)
        box = [*(centre - radius).tolist(), *(centre + radius).tolist()]
        ImageDraw.Draw(image).ellipse(box, colour)
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
        objects += f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>"
    image.save(jpeg := io.BytesIO(), "JPEG")
    return jpeg.getvalue(), objects


def write_archive(path):
    """BCCD's layout, with 16 training, 6 validation and 2 test images."""
    random, names = np.random.default_rng(0), [f"BloodImage_{n:05}" for n in range(24)]
    lists = {"val": names[:6], "train": names[6:22], "trainval": names[:22], "test": names[22:]}
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            jpeg, objects = slide(random)
            labels = f"<annotation><filename>{name}.jpg</filename>{objects}</annotation>"
            archive.writestr(f"BCCD_Dataset/BCCD/JPEGImages/{name}.jpg", jpeg)
            archive.writestr(f"BCCD_Dataset/BCCD/Annotations/{name}.xml", labels)
        for split, members in lists.items():
            archive.writestr(f"BCCD_Dataset/BCCD/ImageSets/Main/{split}.txt", "\n".join(members))


class Typed(NamedTuple):
    """A command or a Python example as the page gives it, and all that it printed."""

    text: str
    output: str


class Reader:
    def __init__(self, folder):
        self.folder, self.variables, self.typed = folder, {}, []

    def follow(self, page):
        """Type every shell command and Python example of a page, in order."""
        text = (ROOT / "docs" / page).read_text("utf-8")
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if language == "python":
                self._record(block, lambda block: exec(block, {}))
            elif language == "sh":
                for line in block.replace("\\\n", "").splitlines():
                    self._record(line, self._type)

    def output(self, part):
        """What was printed by the first command that has `part` in it."""
        return next(each.output for each in self.typed if part in each.text)

    def _record(self, text, action):
        output = io.StringIO()
        with (
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
        ):
            status = action(text)
        assert not status, f"{text}\n{output.getvalue()}"
        self.typed.append(Typed(text, output.getvalue()))

    def _type(self, line):
        match shlex.split(Template(line).substitute(self.variables), comments=True):
            case ["tensorbox", "train", *flags]:
                return main(["train", *self._shortened(flags)])
            case ["tensorbox", *words]:
                return main(words)
            case ["python", "utils/run.py", *words]:  # test_run.py tests its installing
                return self._python(*words)
            case ["python", "utils/download_bccd.py" as script]:
                write_archive(archive := self.folder / "bccd.zip")
                return self._python(ROOT / script, "--url", archive.as_uri())
            case ["source", ".venv/bin/activate"]:
                return 0
            case ["tensorboard", "--logdir", logdir]:
                return print_tags(logdir)
            case [assignment] if "=" in assignment:
                name, example = assignment.split("=")
                self.variables[name] = run_folder_in("".join(each.output for each in self.typed))
                return not self.variables[name].startswith(example.removesuffix("DATE"))
        pytest.fail(f"The reader cannot type: {line}")

    def _shortened(self, flags):
        """The flags with a length in steps, and for a new run those of a tiny network first."""
        if "--max_minutes" in flags:
            place = flags.index("--max_minutes")
            flags = flags[:place] + flags[place + 2 :]
        if "--resume" in flags:
            return [*flags, "--max_iter", str(FIRST_STEPS + LATER_STEPS)]
        keys, steps = (TINY | LATER, LATER_STEPS) if self.variables else (TINY, FIRST_STEPS)
        return [*(f"--set={k}={v}" for k, v in keys.items()), *flags, "--max_iter", str(steps)]

    @staticmethod
    def _python(*words):
        done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
        print(done.stdout, done.stderr)
        return done.returncode


def run_folder_in(output):
    return re.findall(r"^Run folder: (.*)", output, re.MULTILINE)[-1]


def print_tags(logdir):
    """Read the logs as TensorBoard does, and print the names of the curves and the pictures."""
    from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

    logs = EventMultiplexer().AddRunsFromDirectory(logdir).Reload()
    for tags in logs.Runs().values():
        print(*tags["tensors"], sep="\n")


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """Someone who has done the guide."""
    reader = Reader(tmp_path_factory.mktemp("reader"))
    reader.follow("guide.md")
    return reader
