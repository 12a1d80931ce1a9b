"""The classic recipe against the 14 networks recorded from the original and its fork."""

import numpy as np
import pytest

from tensorbox.model.layers import Mode
from tensorbox.model.network import Network
from tensorbox.model.parts import CellPredictions, Outputs, Targets
from tensorbox.system.runtime import tf
from tests.classic.recordings import Recording, todays_name

QUICK = "lstm_rezoom_batch2_iou"
CASES = [
    QUICK,
    "overfeat",
    "overfeat_rezoom",
    "overfeat_rezoom_region16",
    "lstm",
    "lstm_rezoom",
    "lstm_rezoom_deconv",
    "lstm_rezoom_4classes",
    "fork_inception_rezoom",
    "fork_inception_rezoom_lstm",
    "overfeat_resnet_rezoom",
    "lstm_resnet_rezoom",
    "fork_resnet_rezoom",
    "fork_resnet_rezoom_lstm",
]


class Replay:
    """One pass of our network with a recording's weights, images and assignments."""

    def __init__(self, recording):
        self.recording, self.network = recording, Network(recording.hypes.model)
        network, mode = self.network, Mode(training=True)
        self.variables = network.named_variables()
        for name, value in recording.weights.items():
            if todays_name(name) in self.variables:
                self.variables[todays_name(name)].assign(value)

        watched = {
            name: self.variables[todays_name(name)]
            for name in recording.summary["near_gradient_norms"]
        }
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(watched)
            self.maps = network.backbone(tf.cast(recording.images, tf.float32), mode)
            self.features = network.neck(self.maps, mode)
            self.hidden = network.decoder(self.features.cells)
            first = network.head(self.hidden, self.features, mode)
            second = network.rezoom and network.rezoom(first, self.hidden, self.features, mode)
            self.outputs = Outputs(first, second, self.features.centres)
            self.total = sum(self.losses(self.outputs, "near").values())
        self.gradients = tape.gradient(self.total, watched)

    def targets(self, kind):
        """The original's losses took every class for class 1."""
        classes = np.minimum(self.recording.by_image(f"{kind}_classes"), 1).astype(np.int32)
        return Targets(tf.constant(classes), tf.constant(self.recording.by_image(f"{kind}_boxes")))

    def matched(self, kind):
        if not self.recording.hypes.use_lstm:
            return self.targets(kind)
        slots = self.recording.by_image(f"{kind}_assignments")
        classes, boxes = (tf.gather(x, slots.clip(0), batch_dims=2) for x in self.targets(kind))
        return Targets(classes * (slots >= 0), boxes * (slots >= 0)[..., None])

    def losses(self, outputs, kind):
        criterion, matched = self.network.criterion, self.matched(kind)
        sums = criterion.losses(outputs, matched)
        return {name: loss / criterion.normaliser(matched) for name, loss in sums.items()}

    def recorded_outputs(self):
        array, hypes = self.recording.by_image, self.recording.hypes
        first, second = (
            CellPredictions(tf.constant(array("pred_boxes")), array("pred_logits")),
            None,
        )
        if hypes.use_rezoom:
            change = array("box_deltas") if hypes.reregress else 0
            second = CellPredictions(first.boxes + change, array("rezoom_logits"))
        return Outputs(first, second, self.outputs.centres)


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[] if name == QUICK else pytest.mark.slow) for name in CASES],
)
def replay(shared, request):
    return Replay(Recording(shared, request.param))


def test_the_weight_rule_gives_the_recorded_checksums(replay):
    for name, total in replay.recording.summary["weight_checksums"].items():
        assert replay.recording.weights[name].sum(dtype=np.float64) == pytest.approx(total)


def test_our_variables_are_those_that_the_original_trained(replay):
    trained = [each for each in replay.recording.variables if each["trained"]]
    assert {name: list(variable.shape) for name, variable in replay.variables.items()} == {
        todays_name(each["name"]): each["shape"] for each in trained
    }


def test_features_and_outputs(replay):
    recording, hypes, outputs = replay.recording, replay.recording.hypes, replay.outputs
    ours = {
        "top": replay.maps[hypes.slim_top_lname][..., : hypes.later_feat_channels],
        "attention": replay.maps[hypes.slim_attention_lname],
        "decoder_input": replay.features.cells,
        "hidden": replay.hidden,
        "pred_boxes": outputs.first.boxes,
        "pred_logits": outputs.first.logits,
        "confidences": tf.nn.softmax(outputs.final.logits),
    }
    if hypes.use_rezoom:
        ours["rezoom_features"] = replay.network.rezoom.samples(
            outputs.first.boxes, replay.features
        )
        ours["rezoom_logits"] = outputs.rezoomed.logits
        if hypes.reregress:
            ours["box_deltas"] = outputs.rezoomed.boxes - outputs.first.boxes
    assert ours.keys() == recording.summary["rms"].keys()

    limit = 2e-3 if "resnet" in hypes.slim_basename else 1e-2
    for name, value in ours.items():
        value = value.numpy().reshape(recording.summary["shapes"][name])
        views = {
            name: value,
            f"{name}_every13": value[..., ::13],
            f"{name}_every37": value[..., ::37],
            f"{name}_channel_mean": value.reshape(-1, value.shape[-1]).mean(axis=0),
        }
        recorded = views.keys() & recording.arrays.keys()
        gap = max(np.abs(views[key] - recording.arrays[key]).max() for key in recorded)
        assert gap / recording.summary["rms"][name] < limit, name


@pytest.mark.parametrize("kind", ["real", "near"])
def test_labels_and_losses_of_the_recorded_predictions(replay, kind):
    recording, criterion, outputs = (
        replay.recording,
        replay.network.criterion,
        replay.recorded_outputs(),
    )
    if outputs.rezoomed:
        labels = criterion.rezoom_labels(outputs.first.boxes, replay.matched(kind))
        np.testing.assert_array_equal(labels, recording.by_image(f"{kind}_rezoom_labels"))

    expected = dict(recording.summary["losses"][kind])
    del expected["accuracy"], expected["logged_regression_loss"], expected["total"]
    losses = {name: float(loss) for name, loss in replay.losses(outputs, kind).items()}
    assert losses == pytest.approx(expected, rel=1e-4)


def test_total_loss_and_gradients(replay):
    recording = replay.recording
    assert float(replay.total) == pytest.approx(recording.summary["losses"]["near"]["total"], 1e-4)

    expected = recording.arrays["near_grad_box_ip0"]
    assert np.abs(replay.gradients["decoder/box_ip0"] - expected).max() < 1e-2 * expected.std()

    norms = {name: float(tf.norm(gradient)) for name, gradient in replay.gradients.items()}
    limit = 0.15 if recording.hypes.num_classes > 2 else 0.05
    assert norms == pytest.approx(recording.summary["near_gradient_norms"], rel=limit, abs=1e-6)
