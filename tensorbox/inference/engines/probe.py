"""Made-up images that stand in for photographs, where a model is converted without any."""

import numpy as np
from PIL import Image, ImageDraw

_SIDE, _SHAPES = 256, 3000


def dead_leaves(seed: int) -> np.ndarray:
    """An RGB image of overlapping shapes, whose edges and sizes are spread as in a photograph.

    This is the dead leaves model (Lee, Mumford and Huang, 2001), with the sizes' density r^-3.
    """
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (_SIDE, _SIDE))
    pen = ImageDraw.Draw(image)
    for size in np.sort(2 / random.uniform(0.0002, 1, _SHAPES) ** 0.5)[::-1]:
        centre, half = random.uniform(0, _SIDE, 2), size * random.uniform(0.5, 1.5, 2)
        colour = np.clip(random.uniform(0, 255) + random.normal(0, 40, 3), 0, 255).astype(int)
        draw = pen.ellipse if random.random() < 0.5 else pen.rectangle
        draw([*(centre - half), *(centre + half)], fill=tuple(colour))
    return np.asarray(image)
