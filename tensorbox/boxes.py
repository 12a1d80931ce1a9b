"""Box geometry in NumPy. A box is `x1, y1, x2, y2` in continuous pixels: its width is `x2 - x1`."""

import numpy as np


def sizes(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]  # [..., 2] width, height


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2  # [..., 2] x, y


def areas(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes(boxes), 0).prod(axis=-1)


def scaled(boxes: np.ndarray, x_factor: float, y_factor: float) -> np.ndarray:
    return boxes * np.array([x_factor, y_factor, x_factor, y_factor])


def clipped(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    return np.clip(boxes, 0, [width, height, width, height])


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each of `first` [n, 4] shares with each of `second` [m, 4]."""
    a, b = first.T[:, :, None], second.T[:, None, :]
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    return np.maximum(width, 0) * np.maximum(height, 0)  # [n, m]


def ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of each of `first` [n, 4] with each of `second` [m, 4]."""
    shared = intersections(first, second)
    union = areas(first)[:, None] + areas(second)[None, :] - shared
    return shared / np.maximum(union, 1e-12)  # [n, m]
