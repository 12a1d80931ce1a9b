"""Setting up the feed to run the parts of a network that do not learn."""

from collections.abc import Callable

import cv2
import numpy as np

from tensorbox.feed.precomputed import Arrays, Precomputer, TokenCache
from tensorbox.feed.samples import Samples
from tensorbox.hypes.settings import StepSettings
from tensorbox.media.images import Size
from tensorbox.model.encoders import Encoder
from tensorbox.model.encoders.chain import KEPT_STEP
from tensorbox.model.encoders.eight_bits import in_8_bits
from tensorbox.model.layers import Mode
from tensorbox.model.network import Network
from tensorbox.system.runtime import tf

_CALIBRATION_CROPS = 8


def precomputer(
    network: Network, settings: StepSettings, samples: Samples, cache_mb: int
) -> Precomputer:
    """What the feed computes for `network`, whose weights have been loaded.

    With `frozen_int8`, the backbone's frozen part is calibrated on the first crops of `samples`.
    They are the same for every worker and after a resume, and so are the results.
    """
    tokens = maps = None
    int8 = settings.solver.frozen_int8
    if (model := network.semantic_model) and (size := model.input_size):
        shape = size[1] // model.top.stride, size[0] // model.top.stride, model.top.channels
        tokens = TokenCache(model.top.name, _on_any_image(model, size, int8), shape, cache_mb)
    last = network.backbone.architecture.last_in_8_bits(settings.freeze_through)
    # Quantisation-aware training has to see every layer, to learn its range.
    if int8 and last and not settings.solver.quantize:
        crops = np.stack([samples.view(n).image for n in range(_CALIBRATION_CROPS)])
        maps = _frozen_maps(network, last, crops)
    if tokens or maps:
        return _Portable(tokens, maps, network, (settings, samples, cache_mb))
    return Precomputer()


class _Portable(Precomputer):
    """Its models cannot be pickled, so a parameter server's worker builds them from the weights."""

    def __init__(
        self,
        tokens: TokenCache | None,
        maps: Callable[[np.ndarray], Arrays] | None,
        network: Network,
        arguments: tuple[StepSettings, Samples, int],
    ) -> None:
        super().__init__(tokens, maps)
        self._network, self._arguments = network, arguments

    def __reduce__(self) -> tuple:
        weights = {name: each.numpy() for name, each in self._network.named_variables().items()}
        return _rebuilt, (weights, *self._arguments)


def _rebuilt(
    weights: Arrays, settings: StepSettings, samples: Samples, cache_mb: int
) -> Precomputer:
    network = Network(settings.model)
    for name, variable in network.named_variables().items():
        variable.assign(weights[name])
    return precomputer(network, settings, samples, cache_mb)


def _on_any_image(model: Encoder, size: Size, int8: bool) -> Callable[[np.ndarray], np.ndarray]:
    run = tf.function(lambda images: model(images, Mode()), autograph=False)
    if int8:
        run = in_8_bits(model, [model.top.name], np.zeros((0, size[1], size[0], 3)))

    def tokens(image: np.ndarray) -> np.ndarray:
        stretched = cv2.resize(np.float32(image), size, interpolation=cv2.INTER_LINEAR)
        exact = np.asarray(run(stretched[None])[model.top.name])[0]
        return np.clip(np.rint(exact / KEPT_STEP), -127, 127).astype(np.int8)

    return tokens


def _frozen_maps(network: Network, last: str, crops: np.ndarray) -> Callable[[np.ndarray], Arrays]:
    order = list(network.backbone.layers)
    frozen = order[: order.index(last) + 1] if last in order else order
    names = [name for name in frozen if name in network.neck.end_points or name == frozen[-1]]
    run = in_8_bits(network.backbone, names, crops)
    return lambda crop: {name: each[0] for name, each in run(crop[None]).items()}
