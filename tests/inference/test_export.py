import json
import re
import shutil
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensorbox.boxes import ious
from tensorbox.cli import main
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import load_hypes
from tensorbox.hypes.sections import Data
from tensorbox.inference import Detector
from tensorbox.inference.description import Description
from tensorbox.inference.detector import description_of
from tensorbox.inference.engines.converted import described
from tensorbox.inference.export import _free_place, _without_paths
from tensorbox.inference.export.checking import check_8_bits, check_exact, choose_samples
from tensorbox.inference.provenance import hypes_of
from tensorbox.system.extras import import_extra

ROOT = Path(__file__).parents[2]
KINDS = {
    "savedmodel": ("saved_model", "--format", "savedmodel"),
    "onnx": ("model.onnx", "--format", "onnx"),
    "litert": ("model.tflite",),
    "int8": ("small.tflite", "--format", "litert", "--int8"),
}
SQUARES = [(10, 12, 32, 34, 0), (70, 8, 90, 30, 1), (80, 60, 104, 82, 0)]


def export(weights, out, *flags):
    return main(["export", "--weights", str(weights), "--out", str(out), *flags])


@pytest.fixture(scope="module")
def exported(trained_run, tmp_path_factory):
    """Gives the trained run's export of a kind, which returns at most 20 boxes."""
    folder = tmp_path_factory.mktemp("exports")

    @cache
    def make(kind):
        name, *flags = KINDS[kind]
        assert (
            export(trained_run, folder / name, "--max_boxes", "20", "--min_conf", "0.4", *flags)
            == 0
        )
        return folder / name

    return make


@pytest.fixture(scope="module")
def checkpoint(trained_run):
    return Detector.load(trained_run, max_boxes=20)


@pytest.fixture(scope="module")
def scene(paint):
    def make(size, *patches):
        noise = np.random.default_rng(0).integers(0, 40, (size[1], size[0], 3), np.uint8)
        return np.maximum(paint(size, *patches), noise)

    return make


def assert_are_the_squares(boxes, names, squares=SQUARES):
    overlap = ious(np.array(squares)[:, :4], np.reshape(boxes, (-1, 4)))
    assert len(boxes) == len(squares)
    assert overlap.max(axis=1).min() > 0.6
    assert [names[n] for n in overlap.argmax(axis=1)] == [
        ("red", "green")[each[4]] for each in squares
    ]


@pytest.mark.slow
@pytest.mark.engine("tensorflow")
@pytest.mark.parametrize("kind", ["onnx", "litert"])
def test_an_export_looks_at_every_level_of_a_pyramid(untrained_run, scene, tmp_path, kind):
    run = untrained_run({"pyramid_levels": 2, "box_prior": [40, 40], "stitch.clip": False})
    name, *flags = KINDS[kind]
    image = scene((130, 97), *SQUARES)
    assert export(run, tmp_path / name, *flags) == 0

    ours, theirs = (Detector.load(w)(image, min_conf=0).boxes for w in (run, tmp_path / name))
    large = ours[ours[:, 2] - ours[:, 0] > 100]
    assert 0 < len(large) < len(ours)
    assert np.median(ious(large, theirs).max(axis=1)) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_an_export_finds_what_its_checkpoint_does_at_any_size(exported, checkpoint, scene, kind):
    detector = Detector.load(exported(kind))
    assert (detector.threshold, detector.thresholds) == (0.4, {"red": 0.4, "green": 0.4})
    assert hypes_of(detector).data.train_idl == hypes_of(detector).save_dir == ""
    for size in (128, 96), (111, 301), (401, 97):
        image = scene(size, *SQUARES)
        ours, theirs = detector(image, min_conf=0.4), checkpoint(image, min_conf=0.4)
        assert_are_the_squares(ours.boxes, ours.names)
        if kind != "int8":
            np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=0.1)
            np.testing.assert_allclose(ours.scores, theirs.scores, atol=0.002)
    assert len(detector(np.zeros((1, 1, 3), np.uint8))) == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["savedmodel", "onnx", "litert"])
def test_the_limit_holds_for_each_pass_of_an_export(exported, scene, capsys, kind):
    crowd = [(x, y, x + 22, y + 22, 0) for x in range(8, 600, 64) for y in range(8, 280, 48)]
    detector = Detector.load(exported(kind))
    assert len(detector(scene((128, 96), *SQUARES), min_conf=0)) <= 20
    assert "max_boxes" not in capsys.readouterr().err
    assert len(detector(scene((320, 300), *crowd), min_conf=0.4)) == 20
    assert "Raise --max_boxes" in capsys.readouterr().err
    assert len(detector(scene((640, 300), *crowd), min_conf=0.4, tile=True)) > 20
    assert (
        len(Detector.load(exported(kind), max_boxes=2)(scene((128, 96), *SQUARES), min_conf=0)) == 2
    )


@pytest.mark.slow
def test_a_trained_network_counts_a_large_image_by_tiles(trained_run, scene):
    grid = [(x, y) for x in range(8, 900, 61) for y in range(8, 500, 53)]
    squares = [(x, y, x + 22, y + 22, n % 2) for n, (x, y) in enumerate(grid)]
    found = Detector.load(trained_run)(scene((930, 540), *squares), min_conf=0.3, tile=True)
    assert_are_the_squares(found.boxes, found.names, squares)


@pytest.mark.slow
@pytest.mark.parametrize("title", ["SavedModel", "ONNX", "LiteRT"])
def test_the_documented_client_gives_the_detectors_boxes(exported, scene, check_client, title):
    export = exported(title.lower())
    check_client(title, export, export.name, scene((150, 96), *SQUARES))


@pytest.mark.slow
def test_a_savedmodel_replaces_an_earlier_one_and_keeps_other_files(tmp_path):
    stored = ROOT / "tests/releases/format_2"
    out = shutil.copytree(stored / "saved_model", tmp_path / "saved")
    (out / "notes.txt").write_text("mine")
    assert export(stored / "run", out, "--format", "savedmodel", "--min_conf", "0.25") == 0
    detector = Detector.load(out)
    assert (detector.threshold, len(detector(stored / "squares/0.png"))) == (0.25, 2)
    assert (out / "notes.txt").read_text() == "mine"
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.slow
def test_a_savedmodel_serves_clients_of_the_object_detection_api(exported, scene):
    from tensorbox.system.runtime import tf

    outputs = tf.saved_model.load(exported("savedmodel"))(scene((128, 96), SQUARES[1])[None])
    count = int(outputs.pop("num_detections")[0])
    assert outputs["detection_boxes"].shape == (1, 20, 4)
    outputs = {name: value[0, :count].numpy() for name, value in outputs.items()}
    assert outputs["detection_boxes"][0] == pytest.approx(
        [8 / 96, 70 / 128, 30 / 96, 90 / 128], abs=0.04
    )
    assert outputs["detection_classes"][0] == 2
    assert 'id: 2\n  name: "green"' in (exported("savedmodel") / "label_map.pbtxt").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["onnx", "litert"])
def test_predict_and_evaluate_run_a_file_without_tensorflow(exported, trained_run, tmp_path, kind):
    data, weights = trained_run.parents[1], shutil.copy(exported(kind), tmp_path / "any_name")
    script = f"""if True:
        import sys
        from tensorbox.cli import main
        sys.modules["tensorflow"] = None
        shared = ["--weights", {str(weights)!r}, "--out", {str(tmp_path)!r}]
        assert main(["predict", {str(data / "0.png")!r}, *shared]) == 0
        assert main(["evaluate", "--test_boxes", {str(data / "boxes.json")!r}, *shared]) == 0"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT
    )
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "metrics.json").read_text())["AP50"] > 0.95


@pytest.mark.slow
def test_a_stitching_graph_refuses_other_settings(exported):
    with pytest.raises(TensorBoxError, match=r"again with --tau 0\.3 --max_boxes 20"):
        Detector.load(exported("onnx"), tau=0.3)
    assert description_of(Detector.load(exported("litert"), tau=0.3)).stitch.tau == 0.3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["savedmodel", "onnx", "litert"])
def test_a_damaged_export_is_explained(exported, tmp_path, kind):
    copy = tmp_path / exported(kind).name
    (shutil.copytree if kind == "savedmodel" else shutil.copy)(exported(kind), copy)
    file = copy / "saved_model.pb" if kind == "savedmodel" else copy
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(TensorBoxError, match="is damaged"):
        Detector.load(copy)


CLASSIC = {
    "recipe": "classic",
    "slim_top_lname": "Mixed_3b",
    "region_size": 8,
    "image_width": 72,
    "image_height": 56,
    "later_feat_channels": 32,
    "early_feat_channels": 8,
    "lstm_size": 8,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hypes", "formats"),
    [
        (
            CLASSIC | {"use_lstm": True, "rnn_len": 2, "use_rezoom": True, "deconv": True},
            "savedmodel onnx litert",
        ),
        ({"grid_levels": 2, "stitch.overlap": 0.35, "stitch.across_classes": True}, "onnx litert"),
        (
            {"slim_basename": "mobilenetv4", "slim_top_lname": "blocks.2.1"},
            "onnx litert",
        ),
    ],
    ids=["classic lstm", "tuned overfeat", "depthwise filters"],
)
def test_the_other_recipes_and_decoders_export(untrained_run, tmp_path, capsys, hypes, formats):
    run = untrained_run(hypes)
    for format in formats.split():
        assert export(run, tmp_path / format, "--format", format) == 0
        assert int(re.search(r"(\d+)% of their", capsys.readouterr().out)[1]) >= 90


@pytest.mark.parametrize(
    "flaw", [{"boxes": [1.05, 1, 1.05, 1]}, {"scores": 0.9}, {"labels": 0}, {}]
)
def test_the_check_catches_an_export_that_differs(painter, paint, flaw):
    engine = painter()._engine
    images = [paint((50, 30), (20, 5, 40, 25, 1))]

    def export(image):
        found, dropped = engine(image)
        return found._replace(
            **{key: getattr(found, key) * by for key, by in flaw.items()}
        ), dropped

    if flaw:
        with pytest.raises(TensorBoxError, match="was not written"):
            check_exact(export, engine, images)
    else:
        assert "agree on 100% of" in check_exact(export, engine, images)


@pytest.mark.parametrize(
    ("brightness", "loss", "message"),
    [
        (200, 0.05, None),
        (200, 1, "counts 0 and the checkpoint 3"),
        (140, 0.1, "counts 0 and the checkpoint 3"),  # near the threshold, a small loss costs all
        (0, 0, "cannot be checked"),
    ],
)
def test_8_bits_must_count_what_the_checkpoint_counts(painter, paint, brightness, loss, message):
    engine, images = painter()._engine, [paint((50, 30), (20, 5, 40, 25, 1, brightness))] * 3

    def export(image):
        found, dropped = engine(image)
        return found._replace(scores=found.scores - loss), dropped

    if message:
        with pytest.raises(TensorBoxError, match=f"was not written.*{message}"):
            check_8_bits(export, engine, images)
    else:
        assert "counts 3 and the checkpoint 3" in check_8_bits(export, engine, images)


@pytest.mark.parametrize("number", [2, 7, 50])
@pytest.mark.parametrize("has_own", [False, True])
def test_8_bits_are_never_checked_on_their_calibration_images(tmp_path, number, has_own):
    for folder in "given", "own":
        (tmp_path / folder).mkdir()
        for n in range(number):
            Image.new("RGB", (8, 8)).save(tmp_path / folder / f"{n}.png")
    data = Data(train_idl=str(tmp_path / ("own" if has_own else "given")))
    calibration, checked = choose_samples(data, tmp_path / "given", int8=True)
    assert calibration and checked and set(calibration).isdisjoint(checked)
    assert {path.parent.name for path in checked} == {"own" if has_own else "given"}


@pytest.mark.slow
def test_a_failed_8_bit_export_leaves_the_good_file(trained_run, tmp_path, capsys):
    good = shutil.copy(ROOT / "tests/releases/format_2/portable.onnx", tmp_path / "model.onnx")
    before = good.read_bytes()
    (tmp_path / "night").mkdir()
    for name in "a.png", "b.png":
        Image.new("RGB", (128, 96), (128,) * 3).save(tmp_path / "night" / name)
    flags = "--portable", "--int8", "--calibration", str(tmp_path / "night")
    assert export(trained_run, good, *flags) == 1
    assert "8 bits change this model too much" in capsys.readouterr().err
    assert good.read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "night"]


@pytest.mark.parametrize(
    ("out", "flags", "message"),
    [
        ("model", [], "Say what to write"),
        ("model.onnx", ["--format", "litert"], "named as onnx"),
        ("model", ["--format", "savedmodel", "--int8"], "is for ONNX and LiteRT"),
        ("model.tflite", ["--portable"], "--portable is for ONNX"),
        ("model.onnx", ["--size", "64x48"], "Add --portable"),
        ("model.onnx", ["--portable", "--size", "640"], "as in 640x480"),
        ("model.onnx", ["--portable", "--size", "0x480"], "each from 16 to"),
        ("model.onnx", ["--int8"], "--calibration"),
        ("notes.txt", ["--format", "onnx"], "is no onnx export"),
        (".", ["--format", "savedmodel"], "is no savedmodel export"),
        ("model.tflite", ["--int8"], "--calibration"),
        ("model.onnx", ["--min_conf", "30"], "from 0 to 1"),
        ("model.onnx", ["--max_boxes", "0"], "greater than 0"),
    ],
)
def test_a_bad_command_harms_nothing(untrained_run, tmp_path, capsys, out, flags, message):
    (tmp_path / "notes.txt").write_text("mine")
    assert export(untrained_run({}), tmp_path / out, *flags) == 1
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_newer_format_is_refused(painter):
    values = json.loads(painter()._engine.description.to_json()) | {"format_version": 99}
    with pytest.raises(TensorBoxError, match="newer TensorBox"):
        Description.from_json(json.dumps(values), Path("model.onnx"))


@pytest.mark.slow
def test_int8_survives_a_dead_layer_and_keeps_sizes_beside_huge_offsets(tmp_path, scene):
    from ai_edge_litert.interpreter import Interpreter

    from tensorbox.hypes import load_hypes
    from tensorbox.inference.export import litert
    from tensorbox.model.network import Network

    keys = {"slim_top_lname": "stem", "region_size": 8, "data.classes": ["red"]}
    hypes, image = load_hypes("overfeat", keys), scene((128, 96), *SQUARES)
    network = Network(hypes.model)
    network.neck.tower[1].biases.assign_sub(np.full(hypes.later_feat_channels, 50, np.float32))
    network.head.boxes.biases.assign([200, 0, 0.35, 0.35])
    litert.write(network, described(hypes), tmp_path / "model.tflite", [image])
    run = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    ours, exact = run(input_tensor=image[None]), network.candidates(image[None])
    np.testing.assert_allclose(ours["scores"], exact.scores, rtol=0.1)
    widths = [boxes[..., 2] - boxes[..., 0] for boxes in (ours["boxes"], exact.boxes.numpy())]
    np.testing.assert_allclose(*widths, rtol=0.05)


def test_a_description_from_a_later_version_is_read_as_far_as_it_is_needed(painter):
    description = painter({"stitch.tau": 0.4}, thresholds={"red": 0.2})._engine.description
    values = json.loads(description.to_json()) | {"new": 1, "hypes": {"recipe": "new"}}
    values["stitch"]["new"] = values["preprocessing"]["new"] = 1
    read = Description.from_json(json.dumps(values), Path("model.onnx"))
    assert read == description.changed(hypes={"recipe": "new"})


@pytest.mark.parametrize("ours", [True, False])
def test_only_our_own_exports_are_replaced(tmp_path, ours):
    metadata = "tensorbox.json" if ours else "labels.txt"
    (tmp_path / "model.onnx").write_bytes(
        b"\x08\x08\x12\x09" + (b"TensorBox" if ours else b"other")
    )
    (tmp_path / "model.tflite").write_bytes(b"\0\0\0\0TFL3")
    with zipfile.ZipFile(tmp_path / "model.tflite", "a") as attached:
        attached.writestr(metadata, "{}")
    (tmp_path / "saved/assets.extra").mkdir(parents=True)
    (tmp_path / "saved/assets.extra" / metadata).touch()
    (tmp_path / "saved/saved_model.pb").touch()
    for out, format, place in [
        ("model.onnx", "onnx", "model.onnx"),
        (".", "litert", "model.tflite"),
        ("saved", "savedmodel", "saved"),
        ("saved/saved_model.pb", "savedmodel", "saved"),
    ]:
        if ours:
            assert _free_place(tmp_path / out, format, place) == tmp_path / place
        else:
            with pytest.raises(TensorBoxError, match=f"is no {format} export of TensorBox"):
                _free_place(tmp_path / out, format, place)


def test_a_missing_runtime_names_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(TensorBoxError, match=r"pip install ai-edge-litert$"):
        import_extra("ai_edge_litert.interpreter")


def test_hypes_beside_an_export_earn_a_warning(tmp_path, capsys):
    (tmp_path / "model.tflite").touch()
    with pytest.raises(TensorBoxError):
        Detector.load(tmp_path / "model.tflite", hypes="mine.json")
    assert "mine.json is not used" in capsys.readouterr().err


@pytest.mark.slow
def test_litert_has_every_operation_of_the_semantic_models_blocks():
    from ai_edge_litert.interpreter import Interpreter

    from tensorbox.model.encoders import dinov2
    from tensorbox.model.layers import Scope
    from tensorbox.system.runtime import tf

    block, random = dinov2.Block(Scope("block", 0)), np.random.default_rng(0)
    for variable in block.variables:
        variable.assign_add(0.05 * random.standard_normal(variable.shape, np.float32))
    x = random.standard_normal((6, dinov2.WIDTH), np.float32)
    traced = tf.function(lambda x: block(x, 6), autograph=False).get_concrete_function(
        x=tf.constant(x)
    )
    content = tf.lite.TFLiteConverter.from_concrete_functions([traced], block).convert()
    (result,) = Interpreter(model_content=content).get_signature_runner()(x=x).values()
    np.testing.assert_allclose(result, block(x, 6), atol=1e-3)


def test_the_metadata_names_no_file_of_the_training_machine():
    keys = ["slim_ckpt", "semantic_ckpt", "solver.weights", "data.train_idl", "data.test_idl"]
    keys += ["data.raster", "data.plots"]
    paths = dict.fromkeys(keys, "/private/file") | {"data.more_train_idl": ["/private/more"]}
    assert "private" not in json.dumps(
        _without_paths(load_hypes("lstm_rezoom", paths).model_dump())
    )
