"""Store the files of a small count, for later releases to count again from its saved boxes.

    python tests/releases/store_count.py count_RELEASE

The boxes carry no format version, so the folder is named after the release. Run it once, when
`count` saves something new that it reads back. The folders of earlier releases never change.
"""

import shutil
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import numpy as np

from tensorbox.cli import main
from tensorbox.counting.region_file import write_regions
from tensorbox.counting.regions import Regions
from tensorbox.media.video import VideoWriter

HERE = Path(__file__).absolute().parent
REGIONS = ["--line", "door=32,0,32,64", "--zone", "pen=44,0,64,0,64,32,44,32"]


def scene(number):
    """A red square goes right, and a blue one below it goes left."""
    image = np.random.default_rng(0).integers(90, 140, (64, 64, 3), np.uint8)
    x = 2 + 2 * number
    image[4:24, x : x + 20], image[38:58, 44 - x : 64 - x] = (230, 40, 40), (40, 40, 230)
    return image


if __name__ == "__main__":
    out = HERE / sys.argv[1]
    out.mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for second, numbers in enumerate([range(10), range(10, 21)]):
            with closing(VideoWriter(Path(f"card/20260504_07000{second}.mp4"), 10)) as writer:
                for number in numbers:
                    writer.write(scene(number), number / 10 - second)
        weights = shutil.copy(HERE / "format_2/model.onnx", ".")
        words = ["card", "--weights", weights, "--min_conf", "0.3", "--out", "counts"]
        assert main(["count", *words, *REGIONS]) == 0
        write_regions(out / "regions.json", Regions.parse(REGIONS[1:2], REGIONS[3:]), (64, 64))
        for name in ("predictions.json", "summary.json", "events.csv"):
            (out / name).write_text(Path("counts", name).read_text().replace(scratch, "/elsewhere"))
