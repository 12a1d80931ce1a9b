"""Pages for a browser: reports written as one HTML file here, and live pages in `server`."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from tensorbox import __version__
from tensorbox.annotations.files import writing
from tensorbox.console import count


def write_page(template: str, path: Path, /, **values: Any) -> None:
    """Fill a template with `values`, all escaped. `template` is its path inside the package."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tensorbox", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_function"] = _compact_json
    environment.globals |= {"count": count, "version": __version__}
    page = environment.get_template(template).render(values)
    with writing(path) as file:
        file.write(page)


def data_url(picture: Image.Image, longest_side: int = 1280) -> str:
    """A picture as an address, by which a page holds it."""
    smaller, file = picture.copy(), io.BytesIO()
    smaller.thumbnail((longest_side, longest_side))
    smaller.save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _compact_json(data: Any, **_: Any) -> str:
    return json.dumps(data, separators=(",", ":"), default=lambda array: array.round(6).tolist())
