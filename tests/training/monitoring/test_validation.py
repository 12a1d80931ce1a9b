"""A tilted image's boxes come back where its objects are."""

import numpy as np
import pytest
from PIL import Image

from tensorbox.annotations import Annotation
from tensorbox.feed.samples import ViewCache
from tensorbox.hypes import load_hypes
from tensorbox.training.monitoring.validation import Validator, _tilted


def around_the_white(_, key, images):
    """A network with one cell."""
    rows, columns = np.nonzero(images[0].min(axis=-1) > 200)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    return np.reshape(box, (1, 1, 1, 4)).astype(float), np.ones((1, 1, 1, 1))


@pytest.mark.parametrize("tilt", [0, 15, -15])
@pytest.mark.parametrize(("x", "y"), [(20, 20), (580, 20), (580, 280), (300, 100)])
def test_a_disc_is_found_in_place_even_in_a_corner(monkeypatch, tmp_path, tilt, x, y):
    rows, columns = np.indices((300, 600)) + 0.5
    Image.fromarray(np.hypot(columns - x, rows - y) < 20).save(tmp_path / "disc.png")
    disc = np.array([[x - 20, y - 20, x + 20, y + 20]], float)
    image = Annotation(tmp_path / "disc.png", disc, np.zeros(1, int), np.zeros(1, bool))
    hypes = load_hypes({"recipe": "tuned", "image_scale": 0.5})
    monkeypatch.setattr(Validator, "_candidates", around_the_white)
    validator = Validator(None, hypes.validation, ViewCache(hypes.sampling))
    np.testing.assert_allclose(validator.predict(image, tilt).boxes, disc, atol=3)


@pytest.mark.parametrize("shape", [(100, 100), (100, 200), (20, 4000), (4000, 20)])
def test_a_tilted_image_of_any_shape_has_under_twice_the_pixels(shape):
    image = np.zeros((*shape, 3), np.uint8)
    assert image.size < _tilted(image, 15)[0].size < 2 * image.size
