"""OWL-ViT B/32 (Minderer and others, 2022), which finds things that are described in words.

One of CLIP's transformers turns each name into a vector. The other gives a box and a vector for
each of an image's 24 x 24 patches. A box scores high for the names whose vectors are like its own.
"""

import json
import re
import unicodedata
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from tensorbox.errors import TensorBoxError
from tensorbox.inference.ready_made.network import FUSED, Network, Published, damaged_error
from tensorbox.media.images import Size
from tensorbox.model.onnx.session import Session

PUBLISHED = Published("google/owlvit-base-patch32", "cbc355fb364588351c5d51c7f74465e8e7ec6f72")
MEAN, DEVIATION = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
GRID, PATCH, LAYERS = 24, 32, 12
MOST_TOKENS = 16

_LEAST_BELIEVED = 0.08  # the model gives most things that are not there less than this


class OwlVit:
    """Gives 576 boxes for an image."""

    threshold, doubt, tau, crowd, least_side = 0.5, 0.3, 0.5, 100, 48  # see `engine.Model`

    def __init__(self, names: Sequence[str], eight_bits: bool) -> None:
        tokenizer = Tokenizer()
        prompts = [tokenizer(f"a photo of a {name}") for name in names]
        for name, tokens in zip(names, prompts, strict=True):
            if len(tokens) > MOST_TOKENS:
                raise TensorBoxError(
                    f"'{name[:60]}' is too long for OWL-ViT. Name the thing in a few English "
                    "words, and put commas between several names."
                )
        self.file = PUBLISHED.file("model.safetensors", megabytes=613)
        queries = _queries(self.file, prompts)
        self._session = _network(self.file, queries, eight_bits)

    def seen(self, size: Size) -> Size:
        """The size to which an image is resized."""
        return GRID * PATCH, GRID * PATCH

    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [576, 4] as centre and size in shares of the image, and scores [576, names]."""
        square = Image.fromarray(image).resize((GRID * PATCH,) * 2, Image.Resampling.BICUBIC)
        boxes, chances = self.on_pixels(np.asarray(square))
        return boxes, levelled(chances)

    def on_pixels(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The boxes of an image that has the right size, and the published model's own scores."""
        boxes, chances = self._session(image[None].astype(np.float32)).values()
        return boxes[0], chances[0]


def levelled(chances: np.ndarray) -> np.ndarray:
    """One image's scores, on a scale on which 0.5 is the threshold whatever the words are.

    The model gives a clear fish 0.7 and a clear head 0.15, so no fixed threshold counts both. The
    bar is a third of the image's best score, and rises where even that is too low to be believed.
    """
    best = chances.max()
    return chances / (chances + max(best / 3, 2 * _LEAST_BELIEVED - best))


class Tokenizer:
    """CLIP's byte-pair encoding."""

    _WORDS = re.compile(r"'(?:s|t|re|ve|m|ll|d)|[^\W\d_]+|\d|(?:[^\w\s]|_)+")

    def __init__(self) -> None:
        vocabulary, merges = PUBLISHED.file("vocab.json", 1), PUBLISHED.file("merges.txt", 0.5)
        try:
            self._numbers: dict[str, int] = json.loads(vocabulary.read_bytes())
        except ValueError as error:
            raise damaged_error(vocabulary, error) from error
        lines = merges.read_text(encoding="utf-8", errors="replace").splitlines()
        self._ranks = {tuple(line.split()): rank for rank, line in enumerate(lines)}
        # The first 256 tokens stand for the bytes: the visible ones, and then the others.
        order = sorted(range(256), key=lambda byte: byte == 32 or not chr(byte).isprintable())
        tokens = sorted(self._numbers, key=self._numbers.__getitem__)
        self._letters = dict(zip(order, tokens, strict=False))

    def __call__(self, text: str) -> list[int]:
        words = self._WORDS.findall(unicodedata.normalize("NFC", text).lower())
        pieces = [piece for word in words for piece in self._pieces(word)]
        return [self._numbers[each] for each in ("<|startoftext|>", *pieces, "<|endoftext|>")]

    def _pieces(self, word: str) -> list[str]:
        """Start from a word's bytes, and go on joining the pair that is most common in English."""
        pieces = [self._letters[byte] for byte in word.encode(errors="replace")]
        pieces[-1] += "</w>"
        while pairs := [
            (self._ranks[pair], at)
            for at, pair in enumerate(pairwise(pieces))
            if pair in self._ranks
        ]:
            _, at = min(pairs)
            pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
        return pieces


def _queries(file: Path, prompts: Sequence[Sequence[int]]) -> np.ndarray:
    """A unit vector [prompts, 512] for each list of tokens."""
    model = "owlvit.text_model"
    new_network = partial(Network, file, ["prompts", MOST_TOKENS, 512], eight_bits=False)
    net = new_network()
    tokens = [[*each, *[0] * (MOST_TOKENS - len(each))] for each in prompts]
    x = net.stored(f"{model}.embeddings.token_embedding.weight")[tokens]
    x += net.stored(f"{model}.embeddings.position_embedding.weight")
    for n in range(LAYERS):  # they run only once, and need the least memory one at a time
        layer = new_network()
        (x,) = layer.session(_layer(layer, layer.INPUT, model, n, 8, causal=True))(x).values()
    y = net.norm(net.INPUT, f"{model}.final_layer_norm")
    y = net.add("MatMul", y, net.stored("owlvit.text_projection.weight").T)
    (x,) = net.session(net.add("LpNormalization", y))(x).values()
    return x[range(len(prompts)), [len(each) - 1 for each in prompts]]


def _network(file: Path, queries: np.ndarray, eight_bits: bool) -> Session:
    net = Network(file, [1, GRID * PATCH, GRID * PATCH, 3], eight_bits)
    model = "owlvit.vision_model"
    x = net.normalised(MEAN, DEVIATION)
    filters = net.stored(f"{model}.embeddings.patch_embedding.weight")
    x = net.add("Conv", x, filters, strides=[PATCH] * 2)
    x = net.add("Transpose", net.add("Reshape", x, np.array([1, -1, GRID**2])), perm=[0, 2, 1])
    x = net.add("Concat", net.stored(f"{model}.embeddings.class_embedding")[None, None], x, axis=1)
    x = net.add("Add", x, net.stored(f"{model}.embeddings.position_embedding.weight"))
    x = net.norm(x, f"{model}.pre_layernorm")
    for n in range(LAYERS):
        x = _layer(net, x, model, n, heads=12)
    x = net.norm(x, f"{model}.post_layernorm")
    whole, patches = (net.add("Gather", x, at, axis=1) for at in ([0], 1 + np.arange(GRID**2)))
    x = net.norm(net.add("Mul", patches, whole), "layer_norm")

    net.eight_bits = False  # the heads are small, and place the boxes
    vectors = net.add("LpNormalization", net.linear(x, "class_head.dense0"))
    likeness = net.add("MatMul", vectors, queries.T)
    logits = net.add("Add", likeness, net.linear(x, "class_head.logit_shift"))
    gain = net.add("Add", net.add("Elu", net.linear(x, "class_head.logit_scale")), np.float32(1))
    scores = net.add("Sigmoid", net.add("Mul", logits, gain))

    for n in range(2):
        x = net.add("Gelu", net.linear(x, f"box_head.dense{n}"))
    boxes = net.add("Sigmoid", net.add("Add", net.linear(x, "box_head.dense2"), _box_prior()))
    return net.session(boxes, scores)


def _layer(net: Network, x: str, model: str, n: int, heads: int, causal: bool = False) -> str:
    layer = f"{model}.encoder.layers.{n}"
    y = net.norm(x, f"{layer}.layer_norm1")
    x = net.add("Add", x, net.attention(y, y, y, f"{layer}.self_attn", heads, causal))
    y = net.linear(net.norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
    y = net.add("QuickGelu", y, alpha=1.702, domain=FUSED)
    return net.add("Add", x, net.linear(y, f"{layer}.mlp.fc2"))


def _box_prior() -> np.ndarray:
    """The logits [576, 4] of a box as large as its patch, centred on its lower right corner."""
    y, x = np.mgrid[1 : GRID + 1, 1 : GRID + 1].reshape(2, -1) / GRID
    boxes = np.column_stack([x, y, np.full((GRID**2, 2), 1 / GRID)])
    return (np.log(boxes + 1e-4) - np.log1p(1e-4 - boxes)).astype(np.float32)
