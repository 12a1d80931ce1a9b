"""Drawings for counting: tracks, lines and running counts on a frame, a pixel grid, a heat map."""

from collections import deque
from functools import lru_cache
from itertools import pairwise

import cv2
import numpy as np
from PIL import Image, ImageDraw

from tensorbox.counting.counter import Counter
from tensorbox.counting.regions import Line, Regions
from tensorbox.counting.tracking import Tracks
from tensorbox.media.drawing import LINE_COLOUR, ZONE_COLOUR, Colour, font_for, ink_on, track_colour
from tensorbox.media.images import Size

LONGEST_SIDE = 1280  # of the drawn video and the report's pictures
TRAIL = 1.5  # seconds

_DARK: Colour = (20, 22, 30)
_SMALLEST_TEXT = 12
_ALONG = np.array([0.5, 0.3, 0.7, 0.15, 0.85, 0.4, 0.6, 0.02, 0.98])  # places for a name on a side

_Layout = tuple[list[tuple[np.ndarray, Colour]], list[tuple[np.ndarray, int, int]]]


class Canvas:
    """Draws on shrunken copies of the frames of one size. Points are in the frames' own pixels."""

    def __init__(self, size: Size) -> None:
        self.scale = min(1, LONGEST_SIDE / max(size))
        self.size = max(1, round(size[0] * self.scale)), max(1, round(size[1] * self.scale))
        self._stroke = 2 if max(self.size) > 400 else 1
        self._text = max(_SMALLEST_TEXT, round(max(self.size) / 60))
        self._layouts: dict[Regions, _Layout] = {}
        self._trails: dict[int, deque[tuple[float, np.ndarray]]] = {}

    def fitted(self, image: np.ndarray) -> np.ndarray:
        """A copy of a frame at the size of the drawings."""
        method = cv2.INTER_AREA if self.scale <= 0.5 else cv2.INTER_LINEAR
        return cv2.resize(image, self.size, interpolation=method)

    def draw_tracks(self, picture: np.ndarray, tracks: Tracks, counter: Counter) -> None:
        """Boxes with ids and trails. Call it for every frame in order."""
        points, old = self._pixels(counter.points_of(tracks.boxes)), self._trails
        self._trails = {track: old.get(track, deque()) for track in tracks.ids.tolist()}
        rows = zip(self._trails.items(), points, self._pixels(tracks.boxes).tolist(), strict=True)
        for row, ((track, trail), point, (x1, y1, x2, y2)) in enumerate(rows):
            trail.append((tracks.time, point))
            while trail[0][0] < tracks.time - TRAIL and len(trail) > 2:
                trail.popleft()
            colour = track_colour(track)
            self._path(picture, np.array([place for _, place in trail]), colour)
            cv2.rectangle(picture, (x1, y1), (x2, y2), colour, self._stroke)
            is_named = len(counter.classes) > 1 and x2 - x1 > 4 * self._text
            text = f"{track} {counter.classes[tracks.labels[row]]}" if is_named else str(track)
            size = max(_SMALLEST_TEXT, round(min((x2 - x1) / 2, 0.8 * self._text)))
            _paste(picture, tag := _tag(text, size, colour), x1, y1 - len(tag))

    def draw_regions(self, picture: np.ndarray, regions: Regions) -> None:
        """Lines and zones with their names. A line's arrow points forward, and has that name."""
        paths, tags = self._layouts.get(regions) or self._lay_out(regions)
        for path, _ in paths:
            self._path(picture, path, _DARK, 2)
        for path, colour in paths:
            self._path(picture, path, colour)
        for tag, left, top in tags:
            _paste(picture, tag, left, top)

    def draw_lines_of_text(self, picture: np.ndarray, lines: list[str]) -> None:
        for row, text in enumerate(lines):
            tag = _tag(text, self._text, _DARK)
            if (row + 1) * len(tag) < len(picture) / 2:
                _paste(picture, tag, 0, row * len(tag))

    def _lay_out(self, regions: Regions) -> _Layout:
        """Each name takes the first of its places that covers least of the names and arrows."""
        paths: list[tuple[np.ndarray, Colour]] = []
        tags: list[tuple[np.ndarray, int, int]] = []
        taken = np.zeros(self.size[::-1], np.uint8)

        def place(tag: np.ndarray, centres: np.ndarray) -> int:
            shape = np.array(tag.shape[1::-1])
            corners = np.rint(centres - shape / 2).clip(0, np.maximum(self.size - shape, 0))
            areas = [np.s_[y : y + shape[1], x : x + shape[0]] for x, y in corners.astype(int)]
            best = int(np.argmin([taken[area].sum() for area in areas]))
            taken[areas[best]] = 1
            tags.append((tag, areas[best][1].start, areas[best][0].start))
            return best

        for line in regions.lines:
            ends, step = self._pixels(line.points), 0.7 * self._text * line.forward
            spots = ends[0] + _ALONG[:, None] * (ends[1] - ends[0])
            others = [each for each in regions.lines if each is not line]
            offsets = [(spots - self._pixels(each.points[0])) @ each.forward for each in others]
            is_crowded = np.abs(np.reshape(offsets, (-1, len(spots)))) < 3 * self._text
            spots = spots[np.argsort(is_crowded.any(axis=0), kind="stable")]
            word = _tag(line.directions[0], max(_SMALLEST_TEXT, round(0.8 * self._text)), _DARK)
            reach = np.abs(line.forward) @ word.shape[1::-1] / 2 + 3
            foot = spots[place(word, spots + 3 * step + reach * line.forward)]
            tip, wing = foot + 3 * step, 0.6 * step[::-1] * (1, -1)
            arrow = [np.array([foot, tip]), np.array([wing - step, (0, 0), -wing - step]) + tip]
            cv2.polylines(taken, [np.rint(each).astype(np.int32) for each in arrow], False, 1, 7)
            paths += [(path, LINE_COLOUR) for path in (ends, *arrow)]
        for region in regions.all:
            points, is_line = self._pixels(region.points), isinstance(region, Line)
            ring = np.concatenate([points, points[:1]])
            paths += [] if is_line else [(ring, ZONE_COLOUR)]
            sides = pairwise(points if is_line else ring)
            spots = np.concatenate([a + _ALONG[1:, None] * (b - a) for a, b in sides])
            place(_tag(region.name, self._text, LINE_COLOUR if is_line else ZONE_COLOUR), spots)
        self._layouts[regions] = paths, tags
        return paths, tags

    def with_grid(self, picture: np.ndarray) -> np.ndarray:
        """A copy with a grid that is labelled in the frame's own pixels."""
        width, height = np.divide(self.size, self.scale)
        steps = [first * 10**power for power in range(7) for first in (1, 2, 5)]
        step = next(step for step in steps if step * self.scale >= 45)
        xs, ys = range(step, round(width), step), range(step, round(height), step)
        ruled = picture.copy()
        for colour, extra in (_DARK, 3 - self._stroke), ((255, 255, 255), 1 - self._stroke):
            for ends in [[(x, 0), (x, height)] for x in xs] + [[(0, y), (width, y)] for y in ys]:
                self._path(ruled, self._pixels(np.array(ends)), colour, extra)
        ruled = cv2.addWeighted(ruled, 0.55, picture, 0.45, 0)
        for x in xs:
            tag = _tag(str(x), 12, _DARK)
            _paste(ruled, tag, round(x * self.scale - tag.shape[1] / 2), 0)
        for y in ys:
            tag = _tag(str(y), 12, _DARK)
            _paste(ruled, tag, 0, round(y * self.scale - len(tag) / 2))
        return ruled

    def with_heat(self, picture: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """A grey copy, coloured by the `seconds` [rows, columns] that were spent in each cell."""
        heat = cv2.resize(cv2.GaussianBlur(seconds.astype(np.float32), (0, 0), 2), self.size)
        heat = np.sqrt(heat.clip(0) / max(heat.max(), 1e-9))  # so that paths show beside queues
        colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
        cover = np.minimum(3 * heat, 0.85)
        grey = cv2.convertScaleAbs(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), alpha=0.7)
        return cv2.blendLinear(colours, cv2.merge([grey] * 3), cover, 1 - cover)

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        return np.rint(points * self.scale).clip(-1e6, 1e6).astype(np.int32)

    def _path(
        self, picture: np.ndarray, points: np.ndarray, colour: Colour, extra: int = 0
    ) -> None:
        path = np.rint(points).astype(np.int32)
        cv2.polylines(picture, [path], False, colour, self._stroke + extra, cv2.LINE_AA)


@lru_cache(1024)
def _tag(text: str, size: int, fill: Colour) -> np.ndarray:
    """A text on a patch of colour, as an RGB image."""
    text = " ".join(text.split())[:80]
    font = font_for(text, size)
    patch = Image.new("RGB", (round(font.getlength(text)) + 6, round(1.35 * size)), fill)
    ImageDraw.Draw(patch).text((3, patch.height / 2), text, ink_on(fill), font, "lm")
    return np.asarray(patch)


def _paste(picture: np.ndarray, tag: np.ndarray, left: int, top: int) -> None:
    """Put a tag on a picture, moved inside it if need be."""
    tag = tag[: picture.shape[0], : picture.shape[1]]
    height, width = tag.shape[:2]
    left, top = max(0, min(left, picture.shape[1] - width)), max(0, min(top, len(picture) - height))
    picture[top : top + height, left : left + width] = tag
