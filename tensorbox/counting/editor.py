"""`--edit_regions`: lines and zones are drawn in the browser, and saved for `--regions`."""

import json
from collections import defaultdict
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from starlette.responses import Response

from tensorbox.annotations.formats import mot
from tensorbox.console import say
from tensorbox.counting.recording import Clip
from tensorbox.counting.region_file import Drawing, read_regions, write_regions
from tensorbox.counting.regions import Regions
from tensorbox.errors import TensorBoxError
from tensorbox.pages.server import Server, listen
from tensorbox.system.outputs import SUMMARY, TRACKS

_MOST_ROWS, _MOST_TRAILS, _TRAIL_POINTS = 300_000, 400, 40


def edit_regions(
    clip: Clip, file: Path, more: Regions, out: Path, at_foot: bool, port: int | None, show: bool
) -> None:
    """Serve the page until it has saved `file`. It starts with that file's regions and `more`.

    If `out` has a count of this clip, the tracks' trails are shown.
    """
    assert clip.source and clip.size  # it is one that can be read
    size = clip.size
    regions = (read_regions(file, size) if file.exists() else Regions()).joined(more)
    with closing(clip.source.frames()) as frames:
        if not (frame := next(frames, None)):
            raise TensorBoxError(f"{clip.name}: no frame can be read. Check the source.")
    picture = cv2.imencode(".jpg", frame.image[..., ::-1])[1].tobytes()
    scene = Drawing.of(regions, size).model_dump(exclude_none=True)
    scene |= {"name": Path(clip.name).name, "file": str(file), "size": size}
    scene |= {"aspect": float(clip.source.pixel_aspect), "trails": _trails(clip, out, at_foot)}

    def save(**drawn: Any) -> None:
        regions = Drawing(**drawn).regions("In the drawing", size)
        regions.check_inside(size)
        write_regions(file, regions, size)
        server.stop()

    handlers: dict[str, Any] = {
        "GET /scene": lambda: scene,
        "GET /frame": lambda: Response(picture, media_type="image/jpeg"),
        "PUT /regions": save,
    }
    with listen(port) as listener:
        server = Server(Path(__file__).with_name("static"), handlers, listener)
        say("Draw the lines and zones on this page, and press Save. Ctrl-C leaves without saving.")
        server.show_link(in_browser=show)
        server.run()


def _trails(clip: Clip, out: Path, at_foot: bool) -> list[list[list[int]]]:
    """The paths of the first tracks, each as a few points."""
    paths = defaultdict[int, list[tuple[float, float]]](list)
    with suppress(TensorBoxError, OSError, ValueError, KeyError, TypeError):
        summary = json.loads((out / SUMMARY).read_bytes())
        names = [summary["source"], *(each["name"] for each in summary.get("clips", []))]
        is_named = Path(clip.name).name in (Path(name).name for name in names)
        if is_named and tuple(summary["frame_size"]) == clip.size:
            for row in islice(mot.track_rows(out / TRACKS), _MOST_ROWS):
                x1, y1, x2, y2 = row.corners
                if row.track in paths or len(paths) < _MOST_TRAILS:
                    paths[row.track].append(((x1 + x2) / 2, y2 if at_foot else (y1 + y2) / 2))
    return [
        np.rint(path)[np.linspace(0, len(path) - 1, _TRAIL_POINTS, dtype=int)].astype(int).tolist()
        for path in paths.values()
    ]
