"""What passes between the parts of a network, and what a recipe has to supply.

A *cell box* is `dx, dy, width, height` in network pixels, with `dx, dy` the box's centre less the
cell's. Cells are numbered grid by grid, finest first, then row by row.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tensorbox.model.encoders import Encoder
from tensorbox.model.layers import Mode, dimensions
from tensorbox.system.runtime import tf


class Features(NamedTuple):
    """What the neck hands to the decoder and to rezoom."""

    cells: tf.Tensor  # [batch, cells, channels] the decoder's input
    centres: tf.Tensor  # [cells, 2] x, y
    strides: tf.Tensor  # [cells] the side of each cell
    attention: tf.Tensor | None  # [batch, rows, columns, channels] what rezoom samples
    attention_stride: int


class CellPredictions(NamedTuple):
    """Boxes and class logits of every cell, from the decoder or from rezoom, in float32."""

    boxes: tf.Tensor  # [batch, cells, rnn_len, 4] cell boxes
    logits: tf.Tensor  # [batch, cells, rnn_len, logits]


class Outputs(NamedTuple):
    """The predictions of both stages. `rezoomed` is None in a network without rezoom."""

    first: CellPredictions
    rezoomed: CellPredictions | None
    centres: tf.Tensor  # [cells, 2]

    @property
    def final(self) -> CellPredictions:
        return self.rezoomed or self.first


class Candidates(NamedTuple):
    """Every box that the cells emit, placed in the image, before stitching merges them."""

    boxes: tf.Tensor  # [batch, cells, rnn_len, 4] x1, y1, x2, y2 in network pixels
    scores: tf.Tensor  # [batch, cells, rnn_len, classes]


class Targets(NamedTuple):
    """The boxes that each cell should emit, filled slots first, from `tensorbox.feed.grids`."""

    confidences: tf.Tensor  # [batch, cells, rnn_len] int32: class from 1, 0 empty, -1 ignored
    boxes: tf.Tensor  # [batch, cells, rnn_len, 4] cell boxes


class Neck(Protocol):
    """Turns the encoders' maps, by end point, into one feature vector for each cell."""

    def __call__(self, maps: dict[str, tf.Tensor], mode: Mode) -> Features: ...


class Decoder(Protocol):
    """Gives each cell one hidden state for each box that it can emit."""

    def __call__(self, cells: tf.Tensor) -> tf.Tensor:
        """[batch, cells, channels] to hidden states [batch, cells, rnn_len, lstm_size]."""


class Head(Protocol):
    """Turns the decoder's hidden states into boxes and class logits."""

    def __call__(self, hidden: tf.Tensor, features: Features, mode: Mode) -> CellPredictions: ...

    def scores(self, logits: tf.Tensor) -> tf.Tensor:
        """The probability of each class but the background, [..., classes]."""


class Rezoom(Protocol):
    """The second stage: corrects the first stage's boxes from finer features inside them."""

    def __call__(
        self, first: CellPredictions, hidden: tf.Tensor, features: Features, mode: Mode
    ) -> CellPredictions: ...


class Criterion(Protocol):
    """Matches outputs to targets, and computes the losses."""

    def __call__(self, outputs: Outputs, targets: Targets) -> dict[str, tf.Tensor]:
        """Match and return the losses, each a weighted sum over the batch.

        The keys are `confidence` and `box`, and with rezoom `rezoom_confidence` and `rezoom_box`.
        """

    def normaliser(self, targets: Targets) -> tf.Tensor:
        """What the sums are divided by, once it has been added up over all replicas."""


class Parts(NamedTuple):
    """The layers that a recipe's `build_parts` returns."""

    backbone: Encoder
    neck: Neck
    decoder: Decoder
    head: Head
    rezoom: Rezoom | None
    class_outputs: list[tf.Variable]  # those whose last axis ends with one entry for each class
    semantic_model: Encoder | None = None


def as_cells(maps: Sequence[tf.Tensor], stride: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Flatten maps [batch, rows, columns, channels] into the first three fields of `Features`.

    The first map has `stride`, and each later one has twice the stride of the one before.
    """
    cells, centres, strides = [], [], []
    for level, features in enumerate(maps):
        batch, rows, columns, channels = dimensions(features)
        side = float(stride * 2**level)
        index = tf.range(rows * columns)
        row = index // columns
        corner = tf.cast(tf.stack([index - row * columns, row], axis=1), tf.float32)
        cells.append(tf.reshape(features, [batch, rows * columns, channels]))
        centres.append((corner + 0.5) * side)
        strides.append(tf.fill([rows * columns], side))
    return tf.concat(cells, 1), tf.concat(centres, 0), tf.concat(strides, 0)
