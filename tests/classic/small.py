"""A classic network that is small enough to train in a test, and images for it."""

import json

import numpy as np
from PIL import Image

SMALL = {
    "image_width": 64,
    "image_height": 48,
    "region_size": 8,
    "slim_top_lname": "MaxPool_3a_3x3",
    "slim_attention_lname": "Conv2d_2b_1x1",
    "slim_ckpt": "random",
    "later_feat_channels": 96,
    "early_feat_channels": 8,
    "lstm_size": 32,
    "use_lstm": True,
    "rnn_len": 2,
    "use_rezoom": True,
}


def write_squares(folder, count=4):
    """Images of two bright squares each on dark noise. Returns their TensorBox JSON file."""
    random, entries = np.random.default_rng(0), []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, rects = random.integers(0, 60, (48, 64, 3), np.uint8), []
        for left in (0, 32):
            x, y = left + int(random.integers(2, 14)), int(random.integers(2, 30))
            image[y : y + 16, x : x + 16] = 230
            rects.append({"x1": x, "y1": y, "x2": x + 16, "y2": y + 16})
        Image.fromarray(image).save(folder / f"{number}.png")
        entries.append({"image_path": f"{number}.png", "rects": rects})
    (folder / "boxes.json").write_text(json.dumps(entries))
    return folder / "boxes.json"
