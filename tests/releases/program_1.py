"""A program for release 1.0 that uses every name, argument, flag and hypes key which it documents.

    python tests/releases/program_1.py

Every later release must run it, so never change it to suit one. It starts from the runs that
release 1.0 stored, and evaluates, resumes, fine-tunes and exports them. The test suite leaves
out `COSTLY_STEPS`, so run the whole program before a release.
"""

import contextlib
import csv
import json
import runpy
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from PIL import Image

import tensorbox
from tensorbox import Detections, Detector, Figures, Scores, TensorBoxError

HERE = Path(__file__).resolve().parent
CLONE = Path(tensorbox.__file__).parents[1]
BOXES, PHOTO = "squares/boxes.json", "squares/0.png"

FIGURES = ["ap50", "ap75", "ap", "threshold", "precision", "recall", "f1", "count_error"]
FIGURES += ["equal_error_rate", "log_average_miss_rate", "objects"]
PRESETS = ["overfeat", "overfeat_rezoom", "lstm", "lstm_rezoom"]
PRESETS += [
    f"classic/{name}" for name in (*PRESETS, "overfeat_resnet_rezoom", "lstm_resnet_rezoom")
]
PRESETS += ["lstm_rezoom_fast", "lstm_resnet50_rezoom"]

# fmt: off
TUNED = {
    "recipe": "tuned", "derive_settings": True, "keep_shape": True, "small_box_px": 16,
    "image_scale": 0.75, "max_image_side": 128, "pyramid_levels": 1, "image_width": 48,
    "image_height": 32, "batch_size": 2, "region_size": 8, "grid_levels": 1, "focus_size": 1.5,
    "biggest_box_px": 500, "box_prior": [15, 15], "slim_basename": "resnet18",
    "slim_ckpt": "random", "slim_top_lname": "layer1.0", "slim_attention_lname": "stem",
    "freeze_through": "stem", "later_feat_channels": 8, "early_feat_channels": 4,
    "use_lstm": False, "rnn_len": 1, "lstm_size": 8, "use_rezoom": True, "reregress": False,
    "rezoom_w_coords": [-0.3, 0.3], "rezoom_h_coords": [0], "clip_norm": 5, "exp_name": "mine",
    "data": {
        "holdout": 0.2, "truncate_data": True, "classes": ["warm", "blue"],
        "rename": {"red": "warm"}, "skip_bad_images": True, "cache_mb": 8, "queue_capacity": 4,
    },
    "jitter": {
        "scale": [0.9, 1.2], "min_box_px": 4, "aspect": 1.2, "shift": None, "on_object": 0.5,
        "mirror": False, "flip": True, "colour": 0.1,
    },
    "stitch": {"tau": 0.5, "average": False, "votes": 2, "clip": False, "max_boxes": 50},
    "logging": {
        "display_iter": 2, "validate_iter": 4, "validate_images": 2, "save_iter": 3,
        "save_epochs": 10, "save_minutes": 60, "keep_checkpoints": 2,
    },
    "solver": {
        "opt": "SGD", "learning_rate": 0.01, "backbone_rate": 0.5, "schedule": "steps",
        "warmup_iter": 0, "decay_points": [0.25], "final_rate": 0.1, "decay_power": 2,
        "momentum": 0.8, "weight_decay": 0.01, "average_decay": 0.5, "accumulate": 1,
        "head_weights": [1, 3], "class_weights": {"blue": 2}, "use_jitter": True, "rnd_seed": 7,
        "weights": "", "patience": 5, "gpu": "", "precision": "fp32", "loss_scale": 2,
        "xla": False, "larc": "clip", "larc_trust": 0.01, "replica_rate_power": 1,
        "wait_seconds": 30,
    },
}
CLASSIC = {  # it has no recipe, like the original's files
    "image_width": 64, "image_height": 64, "region_size": 4, "grid_width": 16, "grid_height": 16,
    "num_classes": 3, "slim_basename": "InceptionV1", "slim_top_lname": "MaxPool_2a_3x3",
    "slim_attention_lname": "Conv2d_1a_7x7", "later_feat_channels": 32, "early_feat_channels": 4,
    "avg_pool_size": 3, "deconv": False, "use_lstm": True, "rnn_len": 2, "lstm_size": 16,
    "num_lstm_layers": 1, "use_rezoom": True, "rezoom_change_loss": "iou",
    "rezoom_conf_scale": 10, "save_dir": "", "format_version": None,
    "data": {"train_idl": "elsewhere.idl", "test_idl": "elsewhere.idl", "image_size": None},
    "solver": {
        "learning_rate_step": 1000, "epsilon": 1e-4, "hungarian_iou": 0.3, "keep_step": True,
        "max_iter": 1000, "max_epochs": 1000, "max_minutes": 1000,
    },
}
CHOICES = {
    "slim_basename": [
        "resnet18", "resnet50", "InceptionV1", "InceptionV2", "resnet_v1_50", "resnet_v1_101",
        "resnet_v2_152",
    ],
    "recipe": ["classic", "tuned"],
    "region_size": [4, 8, 16, 32, 64],
    "rezoom_change_loss": ["center", "iou", "false"],
    "solver.opt": ["RMS", "Adam", "SGD", "Muon"],
    "solver.schedule": [
        "constant", "halving", "steps", "exponential", "inverse", "polynomial", "sigmoid", "cosine",
    ],
    "solver.precision": ["fp32", "fp16", "bf16"],
    "solver.larc": ["clip", "scale"],
}
# fmt: on


def shell(line, status=0):
    """Run a line that starts with `tensorbox` or with a script of the clone, in this process."""
    words = shlex.split(line)
    try:
        with mock.patch.object(sys, "argv", words):
            if words[0] == "tensorbox":
                runpy.run_module("tensorbox", run_name="__main__")
            else:
                runpy.run_path(str(CLONE / words[0]), run_name="__main__")
    except SystemExit as exit:
        assert exit.code == status, line
    else:
        raise AssertionError(f"no exit status: {line}")


def read(path):
    return json.loads(Path(path).read_text("utf-8"))


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def assert_has(folder, *patterns):
    missing = [each for each in patterns if not any(Path(folder).glob(each))]
    assert not missing, f"{folder} lacks {missing}"


def assert_recorded(given, recorded):
    for key, value in given.items():
        if isinstance(value, dict):
            assert_recorded(value, recorded[key])
        else:
            assert recorded[key] == value, key


def assert_finds_the_squares(rects, atol=0.05):
    """`rects` are those of `PHOTO` in TensorBox JSON, from the stored tuned run."""
    then = read("expected.json")
    assert [rect["label"] for rect in rects] == then["names"]
    corners = [[rect[key] for key in ("x1", "y1", "x2", "y2")] for rect in rects]
    np.testing.assert_allclose(corners, then["boxes"], atol=atol)


def check_and_convert():
    shell("tensorbox --version")
    shell("tensorbox check nowhere.json", status=1)
    shell(f"tensorbox check squares --test_boxes {BOXES} --hypes run/hypes.json --out checked")
    assert_has("checked", "report.txt", "contact_sheet.jpg")
    for number, preset in enumerate(PRESETS):
        keys = [f"--set {key}={each[number % len(each)]}" for key, each in CHOICES.items()]
        shell(f"tensorbox check {BOXES} --hypes {preset} {' '.join(keys)}")
    assert_has("output/check", "report.txt")

    outs = {"tensorbox": "a.json.gz", "idl": "a.idl", "al": "a.al.bz2", "coco": "a.json"}
    outs |= {"voc": "a", "yolo": "a", "csv": "a.csv"}
    for format, name in outs.items():
        Path(format).mkdir()
        shell(f"tensorbox convert {BOXES} {format}/{name} --format {format}")
        shell(f"tensorbox convert {format}/{name} back.json")
        lefts = [sorted(round(r["x1"]) for r in image["rects"]) for image in read("back.json")]
        assert lefts == [[3, 36], [7, 39], [8, 36]], format


def detect():
    then = read("expected.json")
    detector = Detector.load(weights="run", tau=0.65, max_boxes=100, hypes=None)
    assert (tuple(detector.classes), detector.threshold) == (("blue", "red"), then["threshold"])
    assert Path(detector.source).name == "save.ckpt-200"

    picture = Image.open(PHOTO)
    for found in [detector(PHOTO), *detector([Path(PHOTO), picture, np.asarray(picture)])]:
        assert isinstance(found, Detections) and len(found) == 2
        np.testing.assert_allclose(found.boxes, then["boxes"], atol=0.05)
        np.testing.assert_allclose(found.scores, then["scores"], atol=1e-3)
        assert [found.classes[label] for label in found.labels] == list(found.names)
        assert (list(found.names), found.counts) == (then["names"], {"blue": 1, "red": 1})
    drawn = found.draw(image=PHOTO)
    assert drawn.shape == (64, 64, 3) and (drawn != np.asarray(picture)).any()

    everything = detector(images=PHOTO, min_conf=0, tile=True)
    assert len(detector.candidates(image=PHOTO)) > len(everything) > 2
    assert list(everything.above(min_conf=0.6).names) == ["blue"]
    try:
        detector("nowhere.jpg")
    except TensorBoxError as error:
        assert "nowhere.jpg" in str(error)
    else:
        raise AssertionError("a missing image raised nothing")


def predict():
    video = cv2.VideoWriter("clip.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 5, (64, 64))
    for number in range(3):
        video.write(cv2.imread(f"squares/{number}.png"))
    video.release()
    shell(
        "predict.py 'squares/*.png' clip.mp4 --weights run/save.ckpt-200 --out found --format csv "
        "--min_conf 0.4 --tau 0.65 --max_boxes 20 --show_suppressed --gpu 0"
    )
    assert_has("found", "drawn/**/0.png", "drawn/**/clip.mp4", "labels.csv", "frames/**/*.jpg")
    entries = {
        (Path(e["image_path"]).name, e.get("frame")): e for e in read("found/predictions.json")
    }
    assert_finds_the_squares(entries["0.png", None]["rects"])
    assert {frame for name, frame in entries if name == "clip.mp4"} == {0, 1, 2}
    with Path("found/counts.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["image_path", "frame", "class", "count"] and len(rows) == 12

    shell("tensorbox predict squares --weights model.onnx --tile --no_draw")
    assert_finds_the_squares(read("output/predictions/predictions.json")[0]["rects"])
    assert not Path("output/predictions/drawn").exists()


def predict_as_the_fork_did():
    photo = shutil.copy(PHOTO, "photo.png")
    shell(f"predict.py {photo} model.onnx run/hypes.json --min_conf 0.4")
    assert_has("output", "photo.png_result.png")
    assert_finds_the_squares(read("output/photo.png_result.json"))

    fork = runpy.run_path(str(CLONE / "predict.py"))
    loaded = fork["initialize"](
        weights_path="model.onnx", hypes_path="run/hypes.json", options={"tau": "0.65", "gpu": 0}
    )
    found = fork["hot_predict"](image_path=photo, init_params=loaded, options={"min_conf": 0.4})
    assert (found.imageName, loaded["hypes"]["image_width"]) == (photo, 64)
    assert_finds_the_squares([vars(rect) for rect in found.rects])


def evaluate():
    scores = tensorbox.evaluate(
        weights="run", test_boxes=BOXES, predictions=None, out="scores", iou_threshold=0.6,
        min_conf=0.4, tau=0.65, max_boxes=20, tile=False, show_suppressed=True, expname="a",
    )  # fmt: skip
    assert isinstance(scores, Scores) and isinstance(scores.classes["red"], Figures)
    assert (scores.images, scores.iou_threshold, scores.min_conf) == (3, 0.6, 0.4)
    assert (scores.ap50, scores.objects, scores.classes["red"].objects) == (1, 6, 3)
    assert abs(scores.ap - read("run/best.json")["AP"]) < 1e-6
    assert_has("scores", "report.html", "results.png", "drawn/0.png", "rpc-*_overlap0.6.txt")

    metrics = read("scores/metrics.json")
    for figures, written in [(scores, metrics), (scores.classes["red"], metrics["classes"]["red"])]:
        for name in FIGURES:
            assert getattr(figures, name) == written[name.upper() if name[:2] == "ap" else name]
    assert {"test_boxes", "predictions_from", "worst_images", "labelling_gaps"} <= metrics.keys()
    assert metrics["confusion_matrix"]["counts"] == [[3, 0, 0], [0, 3, 0], [0, 0, 0]]
    right = {"precision": 1, "recall": 1, "f1": 1, "count_error": 0, "count_bias": 0}
    right |= {"true_positives": 6, "false_positives": 0, "false_negatives": 0}
    assert_recorded(right, metrics["at_min_conf"])
    assert {"errors", "recall_by_size", "recall_by_overlap"} <= metrics["at_min_conf"].keys()

    shell(f"tensorbox evaluate --predictions scores/predictions.json --test_boxes {BOXES}")
    again = read("output/evaluation_scores_predictions.json_on_squares_boxes.json/metrics.json")
    assert again["AP50"] == 1

    shell(f"tensorbox evaluate --follow run --test_boxes {BOXES} --out followed --tile")
    assert [(each["step"], each["AP50"]) for each in read_lines("followed/scores.jsonl")] == [
        (200, 1)
    ]
    assert_has("followed", "step-200/metrics.json", "events.out.tfevents.*")

    shell(
        f"evaluate.py --weights classic/save.ckpt-200 --test_boxes {BOXES} --expname a --gpu 0 "
        "--iou_threshold 0.4 --min_conf 0.2 --tau 0.25 --max_boxes 20 --show_suppressed False "
        "--logdir unused"
    )
    assert_has("classic", "save.ckpt-200.a_boxes.json", "save.ckpt-200.gt_a_boxes.json")
    assert_has("classic", "rpc-save.ckpt-200.a_boxes_overlap0.4.txt", "images_boxes_200_a/0.png")


def assert_export_finds_the_squares(name, atol):
    shell(f"tensorbox predict {PHOTO} --weights {name} --out exported --min_conf 0.4")
    assert_finds_the_squares(read("exported/predictions.json")[0]["rects"], atol)


def export_savedmodel_and_litert():
    shell("tensorbox export --weights run --format savedmodel --out served")
    shell("tensorbox export --weights run --format litert --int8 --calibration squares")
    assert read("served/assets.extra/tensorbox.json")["classes"] == ["blue", "red"]
    assert_has("served", "saved_model.pb", "label_map.pbtxt")
    assert_export_finds_the_squares("run/model_int8.tflite", atol=1)


def export_onnx():
    shell("tensorbox export --weights run --format onnx --tau 0.65 --max_boxes 20")
    assert_export_finds_the_squares("run/model.onnx", atol=0.05)

    import onnxruntime

    session = onnxruntime.InferenceSession("run/model.onnx")
    card = json.loads(session.get_modelmeta().custom_metadata_map["tensorbox.json"])
    assert {"classes", "threshold", "hypes", "format_version"} <= card.keys()
    shapes = {"detection_boxes": (1, 20, 4), "detection_scores": (1, 20)}
    shapes |= {"detection_classes": (1, 20), "num_detections": (1,), "best_dropped_score": (1, 1)}
    outputs = session.run(list(shapes), {"input_tensor": np.asarray(Image.open(PHOTO))[None]})
    assert [each.shape for each in outputs] == list(shapes.values())
    boxes = 64 * outputs[0][0, :2][:, [1, 0, 3, 2]]
    np.testing.assert_allclose(boxes, read("expected.json")["boxes"], atol=0.05)


def train():
    run = tensorbox.train(
        hypes=TUNED, train_boxes=BOXES, test_boxes=BOXES, logdir="runs", weights=None, max_iter=4,
        max_minutes=60, overrides={"num_lstm_layers": 2}, resume=None,
    )  # fmt: skip
    assert run.parent.samefile("runs") and run.name.startswith("mine_")
    assert_recorded(TUNED | {"num_lstm_layers": 2}, read(run / "hypes.json"))
    assert_has(run, "save.ckpt-3.index", "save.ckpt-4.index", "checkpoint", "events.out.tfevents.*")
    assert_has(run, "0_pred.jpg", "0_true.jpg")
    assert read(run / "best.json")["step"] == 4

    lines = read_lines(run / "metrics.jsonl")
    rates = [line["train/learning_rate"] for line in lines if "train/learning_rate" in line]
    np.testing.assert_allclose(rates[:2], [0.01, 0.001], rtol=1e-5)
    of_batch = ["loss", "accuracy", "confidences_loss", "regression_loss"]
    tags = {
        "train": [*of_batch, "gradient_norm", "logit_size"],
        "test": [*of_batch, "AP50", "AP", "precision", "recall"],
        "system": ["images_per_second", "memory_mb", "data_wait", "queue_fill"],
    }
    assert {f"{kind}/{tag}" for kind in tags for tag in tags[kind]} <= set().union(*lines)


def resume():
    held_out = [Path(each["image_path"]).name for each in read("classic/held_out.json")]
    shell(f"tensorbox train --resume classic --train_boxes {BOXES} --max_iter 203")
    assert read_lines("classic/metrics.jsonl")[-1]["step"] == 203
    assert [Path(each["image_path"]).name for each in read("classic/held_out.json")] == held_out


def fine_tune():
    slowly = {"solver.learning_rate": 1e-5}
    run = tensorbox.train(weights="run", train_boxes=BOXES, max_iter=2, overrides=slowly)
    assert run.parent.samefile("output")
    assert read_lines(run / "metrics.jsonl")[-1]["test/AP50"] > 0.9


def fine_tune_and_profile_a_classic_run():
    Path("old.json").write_text(json.dumps(CLASSIC))
    shell(
        f"train.py --hypes old.json --weights classic/save.ckpt-200 --train_boxes {BOXES} "
        f"--test_boxes {BOXES} --logdir old_runs --max_iter 205 --max_minutes 60 --gpu 0 "
        "--workers 1 --profile --set solver.use_jitter=true"
    )
    (run,) = Path("old_runs").glob("old_*")
    assert_has(run, "save.ckpt-205.index", "plugins/profile/*/*.xplane.pb")
    assert not any(line["step"] < 200 for line in read_lines(run / "metrics.jsonl"))
    recorded = {"recipe": "classic", "rezoom_change_loss": "iou", "solver": {"hungarian_iou": 0.3}}
    assert_recorded(recorded, read(run / "hypes.json"))


STEPS = [check_and_convert, detect, predict, predict_as_the_fork_did, evaluate, export_onnx]
STEPS += [train, resume, fine_tune]
COSTLY_STEPS = [export_savedmodel_and_litert, fine_tune_and_profile_a_classic_run]


def copy_stored_runs():
    shutil.copytree(HERE / "format_1", ".", dirs_exist_ok=True)
    shutil.copytree(HERE / "classic_1/run", "classic")


if __name__ == "__main__":
    for step in STEPS + COSTLY_STEPS:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            copy_stored_runs()
            step()
