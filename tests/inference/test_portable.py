"""The portable ONNX file in the runtimes that people deploy, in 8 bits, and in a light install."""

import json
import re
import subprocess
import sys
from functools import cache
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from tensorbox import Detector
from tensorbox.boxes import ious
from tensorbox.cli import main
from tensorbox.hypes import load_hypes
from tensorbox.hypes.loading import shipped_hypes
from tensorbox.inference.engines.converted import described
from tensorbox.inference.export.onnx import encode
from tensorbox.model.network import Network

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/releases/format_1"
PAGE = ROOT / "docs/export.md"
KINDS = {
    "free": ["--portable"],
    "fixed": ["--portable", "--size", "80x72", "--int8"],
    "serving": ["--int8"],
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Gives the stored run's export of a kind."""

    @cache
    def make(kind):
        words = ["--weights", STORED / "run", "--calibration", STORED / "squares", *KINDS[kind]]
        words += ["--min_conf", 0.3]
        out = tmp_path_factory.mktemp(kind)
        assert main(["export", "--format", "onnx", "--out", str(out), *map(str, words)]) == 0
        return next(out.iterdir())

    return make


@pytest.fixture(scope="module")
def checkpoint():
    return Detector.load(STORED / "run")


@pytest.fixture(scope="module")
def photos():
    return [np.asarray(Image.open(STORED / f"squares/{number}.png")) for number in range(3)]


def in_each_runtime(openvino, path, batches):
    """For ONNX Runtime, OpenVINO and OpenCV, the boxes and scores of each batch."""
    session, network = onnxruntime.InferenceSession(path), cv2.dnn.readNetFromONNX(str(path))
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for images in batches:
        network.setInput(images)
        outputs = compiled(images)
        yield {
            "ONNX Runtime": session.run(["boxes", "scores"], {"images": images}),
            "OpenVINO": (outputs["boxes"], outputs["scores"]),
            "OpenCV": network.forward(["boxes", "scores"]),
        }


@pytest.mark.slow
@pytest.mark.parametrize("preset", [name for name in shipped_hypes() if "/" not in name])
def test_three_runtimes_give_tensorflows_outputs(preset, tmp_path, openvino):
    derived = {"data.classes": ["a", "b"], "region_size": 8, "grid_levels": 2}
    if preset == "lstm_rezoom":
        derived |= {
            "semantic_model": "dinov2_small",
            "semantic_grid": [5, 4],
            "rezoom_context": True,
        }
    if preset == "lstm_rezoom_fast":
        derived |= {"slim_basename": "mobilenetv4", "slim_top_lname": "blocks.3.1"}
    hypes = load_hypes(preset, derived | {"rnn_len": 2 if load_hypes(preset).use_lstm else 1})
    network, random = Network(hypes.model), np.random.default_rng(0)
    for variable in network.variables:  # no layer is left at zero, where it would hide a fault
        variable.assign_add(0.01 * random.standard_normal(variable.shape, np.float32))
    for name in network.class_outputs:  # scores near 0 would all agree to 0.001
        if (variable := network.named_variables()[name]).shape.rank == 1:
            variable.assign(np.zeros(variable.shape))
    path = tmp_path / "model.onnx"
    path.write_bytes(encode(network, described(hypes), portable=True))

    shapes = [(2, 3, 64, 96), (1, 3, 75, 51)]
    batches = [random.uniform(0, 255, shape).astype(np.float32) for shape in shapes]
    for images, runtimes in zip(batches, in_each_runtime(openvino, path, batches), strict=True):
        boxes, scores = network.candidates(images.transpose(0, 2, 3, 1))
        assert np.ptp(scores) > 0.03
        for name, outputs in runtimes.items():
            expected = boxes / (images.shape[:1:-1] * 2), scores
            for ours, theirs in zip(outputs, expected, strict=True):
                np.testing.assert_allclose(ours, theirs, atol=1e-3, err_msg=name)


@pytest.mark.slow
def test_it_is_plain_and_says_how_to_use_it(exported):
    assert exported("free").name == "model_portable.onnx"
    for kind, sides in ("free", ["height", "width"]), ("fixed", [72, 80]):
        model = onnx.shape_inference.infer_shapes(onnx.load(exported(kind)))
        onnx.checker.check_model(model)
        axes = model.graph.input[0].type.tensor_type.shape.dim
        assert [axis.dim_param or axis.dim_value for axis in axes] == ["batch", 3, *sides]
        assert {node.domain for node in model.graph.node} == {""}
        assert not {node.op_type for node in model.graph.node} & {"Loop", "Unique", "If", "NonZero"}
        types = {value.type.tensor_type.elem_type for value in model.graph.value_info}
        assert onnx.TensorProto.FLOAT in types and onnx.TensorProto.DOUBLE not in types
    values = json.loads(model.metadata_props[0].value)
    assert (values["preprocessing"]["fixed_size"], values["stitch"]["tau"]) == ([80, 72], 0.65)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_it_finds_what_the_checkpoint_does(exported, checkpoint, photos, kind):
    detector, mosaic = Detector.load(exported(kind)), np.vstack([np.hstack(photos)] * 3)
    pairs = list(zip(detector(photos, min_conf=0.3), checkpoint(photos, min_conf=0.3), strict=True))
    pairs.append([each(mosaic, min_conf=0.3, tile=True) for each in (detector, checkpoint)])
    for ours, theirs in pairs:
        assert ours.counts == theirs.counts and len(ours) >= 2
        assert ious(ours.boxes, theirs.boxes).max(axis=1).min() > (0.999 if kind == "free" else 0.8)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fixed", "serving"])
def test_int8_leaves_no_convolution_in_floats(exported, kind):
    graph = onnx.load(exported(kind)).graph
    makers = {name: node.op_type for node in graph.node for name in node.output}
    weights = [node.input[1] for node in graph.node if node.op_type == "Conv"]
    assert {makers.get(name) for name in weights} == {"DequantizeLinear"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["free", "fixed"])
def test_the_documented_client_gives_the_detectors_boxes(exported, photos, check_client, kind):
    check_client("Portable ONNX", exported(kind), "model_portable.onnx", photos[0])


def with_requirements(names):
    """Those distributions, and all that pip would install for them."""
    found, pending = set(), list(names)
    while pending:
        if (name := canonicalize_name(pending.pop())) not in found:
            found.add(name)
            needs = map(Requirement, requires(name) or [])
            pending += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return found


@pytest.mark.slow
@pytest.mark.parametrize("use", ["Detector", "predict"])
def test_the_documented_light_install_is_enough(exported, tmp_path, use):
    section = PAGE.read_text(encoding="utf-8").partition("## A light install")[2]
    lines = re.findall(r"^pip install (?!--no-deps)([^#\n]*)", section, re.MULTILINE)
    installed = with_requirements(" ".join(lines[: 1 if use == "Detector" else 2]).split())
    absent = [
        module
        for module, owners in packages_distributions().items()
        if installed.isdisjoint(map(canonicalize_name, owners)) and module != "tensorbox"
    ]
    assert {"tensorflow", "cv2", "onnx"} <= set(absent)
    weights, photo = str(exported("free")), str(STORED / "squares/0.png")
    call = {
        "Detector": f"tensorbox.Detector.load({weights!r})({photo!r}).draw({photo!r})",
        "predict": f"sys.exit(main(['predict', {photo!r}, '--weights', {weights!r}]))",
    }[use]
    script = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys(set({absent}) - set(sys.stdlib_module_names)))
        sys.path.insert(0, {str(ROOT)!r})
        import tensorbox
        from tensorbox.cli import main
        {call}"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("stage", ["loading", "choosing", "running"])
def test_a_provider_that_fails_gives_way_to_the_cpu(monkeypatch, capsys, photos, stage):
    expected = Detector.load(STORED / "model.onnx")(photos[0], min_conf=0.3)
    gpu, real = "CUDAExecutionProvider", onnxruntime.InferenceSession

    class Failing(real):
        def __init__(self, content, options, providers, **more):
            self.on_gpu = gpu in providers and stage != "choosing"
            if self.on_gpu and stage == "loading":
                raise RuntimeError("no kernel for Resize")
            super().__init__(content, options, ["CPUExecutionProvider"], **more)

        def get_providers(self):
            return [gpu] * self.on_gpu + super().get_providers()

        def run(self, *arguments):
            if self.on_gpu:
                raise RuntimeError("no kernel for ScatterElements")
            return super().run(*arguments)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [gpu])
    monkeypatch.setattr(onnxruntime, "InferenceSession", Failing)
    detector = Detector.load(STORED / "model.onnx")
    for _ in range(2):
        np.testing.assert_array_equal(detector(photos[0], min_conf=0.3).boxes, expected.boxes)
    assert capsys.readouterr().err.count("runs on the CPU, because it failed on the GPU") == 1
