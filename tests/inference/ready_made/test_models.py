"""Both models against the recorded outputs of Transformers. The weights are downloaded."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensorbox import Detector
from tensorbox.boxes import ious
from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.inference.ready_made import network
from tensorbox.inference.ready_made.detr import Detr
from tensorbox.inference.ready_made.names import COCO
from tensorbox.inference.ready_made.owl_vit import OwlVit, Tokenizer

RECORDER = runpy.run_path(str(Path(__file__).with_name("record_reference.py")))
REFERENCE = json.loads(RECORDER["RECORDING"].read_text(encoding="utf-8"))
picture = RECORDER["picture"]
DRAWN = {
    "clock": [60, 60, 280, 280],
    "traffic light": [440, 60, 520, 270],
    "red ball": [280, 340, 370, 430],
}


def test_the_class_numbers_are_those_of_the_published_model():
    published = REFERENCE["detr"]["classes"]
    assert len(COCO) == len(published) and len(COCO) - COCO.count("-") == 80
    assert all(ours in ("-", theirs) for ours, theirs in zip(COCO, published, strict=True))


@pytest.mark.slow
def test_detr_in_floats_gives_the_reference_outputs():
    expected = REFERENCE["detr"]
    boxes, chances = Detr([[1]], eight_bits=False).on_pixels(picture((600, 450)))
    chances = chances[expected["slots"], :-1]
    np.testing.assert_allclose(boxes[expected["slots"]], expected["boxes"], atol=5e-4)
    np.testing.assert_allclose(chances.max(axis=1), expected["scores"], atol=5e-4)
    assert [COCO[number] for number in chances.argmax(axis=1)] == expected["names"]


@pytest.mark.slow
def test_owl_vit_in_floats_gives_the_reference_outputs():
    expected, tokenizer = REFERENCE["owl_vit"], Tokenizer()
    assert [tokenizer(text) for text in RECORDER["TEXTS"]] == expected["tokens"]
    boxes, scores = OwlVit(RECORDER["NAMES"], eight_bits=False).on_pixels(picture((768, 768)))
    np.testing.assert_allclose(boxes[expected["slots"]], expected["boxes"], atol=5e-4)
    np.testing.assert_allclose(scores[expected["slots"]], expected["scores"], atol=5e-4)
    with pytest.raises(TensorBoxError, match="too long"):
        OwlVit(["the small brown pig that lies in the far corner of the pen"], eight_bits=False)


@pytest.mark.slow
def test_owl_vit_in_8_bits_finds_what_was_drawn(capsys):
    found = Detector.find("clocks", "traffic light,red ball", "giraffe")(picture((640, 480)))
    assert "OWL-ViT" in capsys.readouterr().out
    assert sorted(found.names) == sorted(DRAWN)
    assert np.diag(ious(found.boxes, np.array([DRAWN[name] for name in found.names]))).min() > 0.85


@pytest.mark.slow
def test_predict_finds_what_was_drawn_with_detr_and_without_tensorflow(tmp_path):
    wider = np.pad(picture((640, 480)), ((0, 180), (0, 240), (0, 0)), "edge")
    Image.fromarray(wider).save(tmp_path / "street.png")
    script = (
        "import sys; from tensorbox.cli import main;"
        "sys.exit(main(sys.argv[1:]) or bool({'tensorflow', 'torch'} & set(sys.modules)))"
    )
    words = ["predict", tmp_path / "street.png", "--find", "Clocks, traffic lights,people"]
    command = [sys.executable, "-c", script, *words, "--out", tmp_path / "out"]
    assert "DETR" in subprocess.check_output(command, text=True)
    (image,) = json.loads((tmp_path / "out/predictions.json").read_text(encoding="utf-8"))
    assert sorted(rect["label"] for rect in image["rects"]) == ["clock", "traffic light"]
    for rect in image["rects"]:
        box = [rect[corner] for corner in ("x1", "y1", "x2", "y2")]
        assert ious(np.array([box]), np.array([DRAWN[rect["label"]]])) > 0.85


def test_a_failed_download_says_where_a_copy_goes_and_that_copy_is_read(tmp_path, monkeypatch):
    def unreachable(*arguments):
        raise DownloadError("could not download it.")

    monkeypatch.setattr(network, "hub_file", unreachable)
    monkeypatch.setenv("TENSORBOX_MODELS", str(tmp_path))
    with pytest.raises(DownloadError, match=r"detr-resnet-50.model.safetensors, and set TENSORBOX"):
        Detector.find("person")
    (tmp_path / "detr-resnet-50").mkdir()
    (tmp_path / "detr-resnet-50/model.safetensors").write_bytes(b"<html>Not found</html>")
    with pytest.raises(TensorBoxError, match=r"model\.safetensors is damaged"):
        Detector.find("person")
