"""The original's recorded networks, and the rule that stands in for their weights."""

import json
import math
import re
import zlib
from functools import cached_property

import numpy as np

from tensorbox.hypes import load_hypes


class Recording:
    def __init__(self, shared, name):
        self.folder = shared / "tensorbox-reference/networks" / name
        self.hypes = load_hypes(self.folder / "hypes.json")
        self.summary = json.loads((self.folder / "summary.json").read_text())
        self.variables = json.loads((self.folder / "variables.json").read_text())
        self.arrays = dict(np.load(self.folder / "outputs.npz"))
        self.images = np.load(self.folder.parent / "images.npz")["images"][: self.hypes.batch_size]

    @cached_property
    def weights(self):
        """Every variable of the model, under the original's names."""
        model = [each for each in self.variables if each["role"] == "model"]
        return {each["name"]: self._weight(each["name"], each["shape"]) for each in model}

    def _weight(self, name, shape):
        z = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        if name.endswith("/gamma"):
            value = 1 + 0.1 * z
        elif name.endswith("/moving_variance"):
            value = 1 + 0.1 * np.abs(z)
        else:
            value = 0.1 * z if z.ndim == 1 else z / math.sqrt(math.prod(shape[:-1]))

        lstm_matrix = "/RNN/" in name and z.ndim == 2
        if name == "decoder/Overfeat/ip" or (lstm_matrix and not re.search("cell_[1-9]", name)):
            value[: self.hypes.later_feat_channels] *= 100
        if lstm_matrix:
            value *= 3
        if name.startswith("decoder/delta_ip1"):
            value[self.hypes.lstm_size :] *= 1000
        if name.startswith("decoder/delta_ip2"):
            value *= 0.05
        if name.endswith(("/conv3/weights", "/conv3/BatchNorm/gamma")):
            value *= 0.1
        return value.astype(np.float32)

    def by_image(self, name):
        """A recorded array, [cells of the batch, ...], as [batch, cells, ...]."""
        array = self.arrays[name]
        return array.reshape(self.hypes.batch_size, -1, *array.shape[1:])


def todays_name(name):
    name = name.replace("lstm_cell/weights", "lstm_cell/kernel")
    return name.replace("lstm_cell/biases", "lstm_cell/bias")
