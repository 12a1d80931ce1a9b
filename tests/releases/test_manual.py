"""What the manual of release 2.0 shows still works, but for the steps in the changelog."""

import importlib
import inspect
import json
import re
import shlex
import shutil
from contextlib import chdir, closing
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import tensorbox
from tensorbox.cli import main
from tensorbox.hypes.keys import all_values
from tensorbox.hypes.loading import load_hypes, parse_assignments, read_keys
from tensorbox.media.video import VideoWriter

HERE = Path(__file__).parent
MANUAL = (HERE / "manual_2.md").read_text("utf-8")
CHANGELOG = (HERE.parents[1] / "CHANGELOG.md").read_text("utf-8")
FLAGS = {  # of the manual's tables
    "train": "gpu hypes label_format logdir max_iter max_minutes profile resume set test_boxes tpu "
    "train_boxes weights workers",
    "evaluate": "expname follow gpu iou_threshold label_format max_boxes min_conf out predictions "
    "show_suppressed tau test_boxes tile weights",
    "compare": "gpu label_format out test_boxes",
    "predict": "format gpu max_boxes min_conf no_draw out show_suppressed tau tile weights",
    "count": "anchor fps gpu line max_boxes min_conf no_draw out predictions tau tile weights zone",
    "export": "calibration format int8 max_boxes out portable size tau weights",
    "label": "classes label_format labels no_browser port weights",
    "check": "hypes label_format out set test_boxes",
    "convert": "format label_format",
}
ARGUMENTS = {
    tensorbox.Detector.load: "weights tau max_boxes hypes",
    tensorbox.Detector.__call__: "images min_conf tile bgr",
    tensorbox.Detector.stream: "images min_conf tile bgr",
    tensorbox.Detections.draw: "image bgr",
    tensorbox.track: "source detector fps min_conf tile",
    tensorbox.train: "hypes train_boxes test_boxes logdir weights max_iter max_minutes resume tpu "
    "overrides",
    tensorbox.evaluate: "weights test_boxes predictions out iou_threshold min_conf tau max_boxes "
    "tile show_suppressed expname",
}
FIGURES = (
    "ap50 ap75 ap threshold precision recall f1 count_error equal_error_rate "
    "log_average_miss_rate objects ap50_interval ap_interval"
)
METRICS = (
    "AP50 AP75 AP AP50_interval AP_interval cautions threshold precision recall f1 count_error "
    "equal_error_rate log_average_miss_rate objects images iou_threshold min_conf test_boxes "
    "predictions_from at_min_conf classes confusion_matrix worst_images labelling_gaps"
)


def blocks(language, *, leaving_out=()):
    pages = [page for page in MANUAL.split("\n## ") if not page.startswith(leaving_out)]
    return re.findall(rf"^```{language}\n(.*?)^```", "".join(pages), re.MULTILINE | re.DOTALL)


def commands(**pages):
    """The words after `tensorbox` in each command, or after the script that stands for it."""
    script = "".join(blocks("sh", **pages)).replace("\\\n", "")
    script = re.sub(r"python (?:utils/run\.py )?(\w+)\.py", r"tensorbox \1", script)
    lines = re.findall(r"^tensorbox (.*)", script, re.MULTILINE)
    forks = ("OLD_RUN/hypes.json", "WEIGHTS HYPES")  # see the changelog
    return [shlex.split(each, comments=True) for each in lines if not any(f in each for f in forks)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files that the manual names. Each picture shows a blue square and a red one, `head`."""
    with chdir(tmp_path_factory.mktemp("manual")):
        shutil.copytree(HERE / "format_2", ".", dirs_exist_ok=True)
        for path in map(Path, ["run/hypes.json", "squares/boxes.json"]):
            path.write_text(path.read_text().replace('"red"', '"head"').replace("/elsewhere", "."))
        history = json.loads(Path("run/history.json").read_text()) | {"trained": []}
        Path("run/history.json").write_text(json.dumps(history))  # or `compare` would refuse
        for name in ("RUN", "OTHER", "my_run", "short", "long", "large"):
            shutil.copytree("run", f"output/{name}")
        for name in ("my_data", "my-set", "photos"):
            shutil.copytree("squares", name)
        labels = json.loads(Path("squares/boxes.json").read_text())
        for name in ("train.json", "val.json", "found.json"):
            moved = [each | {"image_path": f"squares/{each['image_path']}"} for each in labels]
            Path(name).write_text(json.dumps(moved))
        for name in ("model_portable", "model_int8", "output/RUN/model_portable_int8"):
            shutil.copy("portable.onnx", f"{name}.onnx")
        pixels = np.asarray(Image.open("squares/0.png"))
        Image.fromarray(pixels).save("photo.jpg", quality=100, subsampling=0)
        Image.fromarray(np.tile(pixels, (2, 3, 1))).save("survey.tif")
        for name in ("clip.mp4", "street.mp4"):
            with closing(VideoWriter(Path(name), 10)) as video:
                video.write(np.tile(pixels, (8, 10, 1)), 0)
        Path("two_stages.json").write_text(blocks("json")[0])
        shutil.copytree(HERE.parents[1] / "hypes", "hypes")
        shutil.copy(HERE / "classic_1/run/hypes.json", "my_old_hypes.json")
        yield Path.cwd()


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_each_command_is_understood(words, folder):
    command = importlib.import_module(f"tensorbox.cli.{words[0]}")
    with mock.patch.object(command, "run", return_value=0) as run:
        assert main(words) == 0
    if words[0] in ("train", "check"):
        (options,) = run.call_args.args
        load_hypes(options.hypes or "lstm_rezoom", parse_assignments(options.set))


@pytest.mark.parametrize("command", FLAGS)
def test_each_flag_is_there(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(FLAGS[command].split()) <= set(re.findall(r"--(\w+)", capsys.readouterr().out))


def test_each_hypes_key_is_there_or_in_the_changelog():
    _, then = read_keys(HERE / "format_2/run/hypes.json")
    gone = then.keys() - all_values(load_hypes("lstm_rezoom")).keys()
    assert len(then) > 100 and [key for key in gone if f"`{key}`" not in CHANGELOG] == []


@pytest.mark.parametrize("function", ARGUMENTS, ids=lambda each: each.__qualname__)
def test_each_argument_is_there(function):
    assert set(ARGUMENTS[function].split()) <= inspect.signature(function).parameters.keys()


@pytest.mark.slow
def test_the_commands_that_neither_train_nor_wait_run(folder):
    for words in commands(leaving_out=("migrating.md",)):
        waits = "--follow" in words or "://" in words[1]
        if words[0] not in ("train", "label", "export") and not waits:
            assert main(words) == 0, words
    assert set(METRICS.split()) <= json.loads(Path("scores/metrics.json").read_text()).keys()


@pytest.mark.slow
def test_the_programs_run_and_their_results_have_every_member(folder, monkeypatch):
    monkeypatch.setattr(tensorbox, "train", mock.create_autospec(tensorbox.train))
    tensorbox.train.return_value = folder / "run"
    names = {}
    for program in blocks("python", leaving_out=("export.md",)):
        exec(program, names)
    detector, found, scores = (names[each] for each in ("detector", "found", "scores"))
    assert found.counts == {"blue": 1, "head": 1} and scores.ap50 == 1
    members = [
        (detector, "stream candidates classes threshold source"),
        (found, "boxes scores labels classes names above to_dicts to_pandas to_supervision"),
        (scores, f"{FIGURES} images iou_threshold min_conf"),
        (scores.classes["head"], FIGURES),
        (next(tensorbox.track("clip.mp4", detector)), "number time image detections ids after_gap"),
    ]
    assert [
        name for thing, text in members for name in text.split() if not hasattr(thing, name)
    ] == []


@pytest.mark.slow
@pytest.mark.parametrize("version", [2, 3])
def test_the_clients_of_exports_find_the_squares(
    version, folder, tmp_path, monkeypatch, capsys, openvino
):
    names = {"openvino": openvino, "cv2": pytest.importorskip("cv2")}
    names["images"] = np.zeros((1, 3, 64, 64), np.float32)
    stored = shutil.copytree(HERE / f"format_{version}", tmp_path / "stored")
    monkeypatch.chdir(stored)
    Path("portable.onnx").rename("model_portable.onnx")
    Image.open("squares/0.png").save("photo.jpg", "PNG")
    others = blocks("python", leaving_out=("export.md",))
    for program in (each for each in blocks("python") if each not in others):
        exec(program, names)
        printed = {line.split()[0] for line in capsys.readouterr().out.splitlines()}
        assert printed == ({"blue", "red"} if "print(" in program else set()), program
