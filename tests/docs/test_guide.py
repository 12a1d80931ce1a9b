"""The guide and the page on poor results: their commands run, and do what the pages say."""

import ast
import csv
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

import tensorbox
from tensorbox.hypes.keys import all_values
from tensorbox.hypes.loading import load_hypes, parse_assignments

ROOT = Path(__file__).parents[2]
PAGES = {
    name: (ROOT / "docs" / name).read_text("utf-8") for name in ("guide.md", "poor-results.md")
}
EACH_IMAGE = {"Platelets": 4, "RBC": 4, "WBC": 4}  # in the stand-in for BCCD


def read(path):
    return json.loads(path.read_text("utf-8"))


def prose(page):
    return " ".join(re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL).split())


@pytest.fixture(scope="module")
def troubled(reader):
    """The reader, after also trying every cure on the page about poor results."""
    mosaic = Image.new("RGB", (3 * 640, 2 * 480))
    for place, path in enumerate(sorted(reader.folder.glob("data/bccd/JPEGImages/*"))[:6]):
        mosaic.paste(Image.open(path), (place % 3 * 640, place // 3 * 480))
    mosaic.save(reader.folder / "large.jpg")
    reader.follow("poor-results.md")
    return reader


@pytest.mark.slow
class TestTheGuide:
    def test_the_set_is_fetched_checked_and_split_by_its_own_lists(self, reader):
        assert tensorbox.__version__ in reader.output("--version")
        assert "0 errors, 0 warnings." in reader.output("tensorbox check")
        assert "Train: 16 images, 192 boxes.\nTest: 6 images" in reader.output("tensorbox train")

    def test_every_file_that_it_names_is_made(self, reader):
        named = re.findall(r"`((?:output|data)/[^`]*)`", prose("guide.md"))
        assert len(named) >= 5
        assert [path for path in named if not (reader.folder / path).exists()] == []

    def test_tensorboard_finds_the_curves_that_it_names(self, reader):
        named = set(re.findall(r"`((?:train|test)/\w+)`", prose("guide.md")))
        assert named and named <= set(reader.output("tensorboard").split())

    def test_the_model_learns(self, reader):
        scores = read(reader.folder / "output/scores/metrics.json")
        assert (scores["images"], scores["objects"]) == (6, 72)
        assert scores["AP50"] > 0.9

    def test_the_comparison_names_the_change_and_the_better_run(self, reader):
        better, worse = read(reader.folder / "output/comparison/comparison.json")["runs"]
        assert (better["settings"]["jitter.flip"], worse["settings"]["jitter.flip"]) == (
            False,
            True,
        )
        assert worse["verdict"] == "worse"  # it had only a few steps

    def test_the_cells_in_two_images_are_counted(self, reader):
        counts = counts_in(reader.folder / "output/found")
        assert counts == pytest.approx({name: 2 * n for name, n in EACH_IMAGE.items()}, abs=1)
        assert len(list(reader.folder.glob("output/found/drawn/*.jpg"))) == 2

    def test_the_two_middle_columns_of_cells_cross_the_line_forward(self, reader):
        line = read(reader.folder / "output/counts/summary.json")["lines"]["middle"]
        assert (line["forward"], line["backward"]) == (6, 0)

    def test_the_export_finds_what_the_run_does(self, reader):
        runs = read(reader.folder / "output/export_comparison/comparison.json")["runs"]
        assert len(runs) == 2 and runs[0]["AP50"] == pytest.approx(runs[1]["AP50"], abs=0.05)
        counts = ast.literal_eval(reader.output("Detector.load").splitlines()[0])
        assert counts == pytest.approx(EACH_IMAGE, abs=1)


@pytest.mark.slow
class TestTheCures:
    def test_every_file_that_the_page_names_is_made(self, troubled):
        named = re.findall(r"`(output/[^`]*)`", prose("poor-results.md"))
        assert named and all((troubled.folder / path).exists() for path in named)

    def test_resuming_extends_the_same_run(self, troubled):
        assert (troubled.folder / troubled.variables["RUN"] / "save.ckpt-305.index").is_file()
        assert "Training finished at step 305" in troubled.output("--resume")

    def test_a_low_threshold_shows_boxes_below_the_models_own(self, troubled):
        (image,) = read(troubled.folder / "output/faint/predictions.json")
        lowest = min(box["score"] for box in image["rects"])
        assert 0.05 <= lowest < read(troubled.folder / "output/before/metrics.json")["min_conf"]

    def test_small_box_px_enlarges_the_images(self, troubled):
        usual, raised = (
            float(re.search(r"image_scale = (\S+)", troubled.output(command))[1])
            for command in ("tensorbox check", "small_box_px=28")
        )
        assert raised / usual == pytest.approx(28 / 21, abs=0.05)

    def test_a_lower_tau_leaves_fewer_boxes(self, troubled):
        run = troubled.folder / troubled.variables["RUN"]
        merged = read(troubled.folder / "output/merged/predictions.json")[0]
        image = troubled.folder / "output/merged" / merged["image_path"]
        unmerged = tensorbox.Detector.load(run)(image, min_conf=0.01)
        assert sum(box["score"] >= 0.01 for box in merged["rects"]) < len(unmerged)

    def test_renaming_merges_two_classes(self, troubled):
        assert re.search(r"^cell +128 +48 ", troubled.output("data.rename"), re.MULTILINE)

    def test_tiles_find_the_cells_of_a_mosaic_of_six_images(self, troubled):
        counts = counts_in(troubled.folder / "output/tiled")
        assert counts == pytest.approx({name: 6 * n for name, n in EACH_IMAGE.items()}, abs=4)


def counts_in(folder):
    counts = Counter()
    for row in csv.DictReader((folder / "counts.csv").read_text("utf-8").splitlines()):
        counts[row["class"]] += int(row["count"])
    return dict(counts)


@pytest.fixture(scope="module")
def product_words():
    """Every string in the package's code, and the text of the report's page."""
    package = ROOT / "tensorbox"
    trees = (ast.parse(path.read_text("utf-8")) for path in package.rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    strings = [node.value for node in nodes if isinstance(node.value, str)]
    return "\n".join([*strings, (package / "evaluation/report/page.html").read_text("utf-8")])


@pytest.mark.parametrize("page", PAGES)
def test_quoted_messages_are_the_products_own(page, product_words):
    quotations = re.findall(r'"(.+?)"', re.sub(r"`.*?`", "", prose(page)))
    parts = [part for quotation in quotations for part in quotation.split(" ... ")]
    assert parts and [part for part in parts if part not in product_words] == []


def test_the_settings_in_the_prose_are_valid():
    settings = re.findall(r"`--set (.+?)`", prose("poor-results.md"))
    assert settings
    for key, value in parse_assignments(settings).items():
        assert all_values(load_hypes("lstm_rezoom", {key: value}))[key] == value
