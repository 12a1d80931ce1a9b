"""`tensorbox predict`'s work: from images, videos and streams to boxes, counts and drawings."""

import csv
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorbox import console
from tensorbox.annotations import Annotation, Dataset, write_dataset
from tensorbox.annotations.formats.csv_table import as_text
from tensorbox.annotations.locating import relative_name
from tensorbox.console import count, say
from tensorbox.errors import TensorBoxError
from tensorbox.inference.detections import Detections
from tensorbox.inference.detector import Detector, description_of, read_for
from tensorbox.inference.drawings import Drawings
from tensorbox.inference.maps.detecting import detect_in_raster
from tensorbox.inference.maps.preview import Preview
from tensorbox.inference.maps.zones import ZONES, Zones
from tensorbox.inference.progress import progress
from tensorbox.inference.results import as_annotation, never_lost, predictions_writer
from tensorbox.inference.sources import picture_names
from tensorbox.inference.video import detect_each, detect_frames, frame_keys
from tensorbox.media.drawing import RED, draw_boxes, picture_with_boxes
from tensorbox.media.rasters import is_raster
from tensorbox.media.video import Frame, Source, VideoFile, is_video
from tensorbox.system.interrupts import uninterrupted
from tensorbox.system.outputs import COUNTS, DRAWN, FRAMES, PREDICTIONS, set_aside_live_results

_LABEL_FILES = {"tensorbox": "labels.json", "coco": "labels.coco.json"}
LAYER_FORMATS = ("geojson", "gpkg")  # results for a map, which unlike labels keep their scores
_LABEL_FOLDERS = {"voc": "labels_voc", "yolo": "labels_yolo"}


def labels_path(out: Path, format: str) -> Path:
    """Where labels for correction go. People edit them, so they are never written over."""
    path = out / (_LABEL_FILES | _LABEL_FOLDERS).get(format, f"labels.{format}")
    if path.exists():
        raise TensorBoxError(
            f"{path} exists already, and may hold corrections. Move it, or choose another --out."
        )
    return path


class _Picture(NamedTuple):
    """An image, or a frame of a video."""

    source: Path | str  # the file, or the name of a stream
    name: Path  # of its drawing, below `drawn/`
    image: np.ndarray
    done: float  # how many files are finished with it, a video counting in parts
    frame: Frame | None = None
    video: Source | None = None
    preview: Preview | None = None  # of a raster, whose `image` is a small copy


_Results = Generator[tuple[_Picture, Detections], None, None]


@dataclass
class Job:
    """One command's predictions. A bad file, or an interruption, loses nothing that was done."""

    detector: Detector
    out: Path
    min_conf: float | None  # None: each class's own threshold
    tile: bool = False
    draw: bool = True
    show_suppressed: bool = False
    format: str | None = None  # also write the boxes as labels, in this format
    zones: Zones | None = None

    failures: int = field(default=0, init=False)
    _seen: Counter[str] = field(default_factory=Counter, init=False)  # images and frames
    _totals: Counter[str] = field(default_factory=Counter, init=False)  # boxes of each class
    _labelled: list[Annotation] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._drawings = Drawings(self.report)

    def run(self, files: Sequence[Path]) -> None:
        """Write every output for some images and videos."""
        named = list(zip(files, picture_names(files), strict=True))
        rasters = {
            path: name for path, name in named if is_raster(path) and not self.show_suppressed
        }
        others = [(path, name) for path, name in named if path not in rasters]

        def results() -> _Results:
            pictures = ((picture, picture.image) for picture in self._pictures(others))
            yield from detect_each(self.detector, pictures, self.min_conf, self.tile)
            for done, (path, name) in enumerate(rasters.items(), start=len(others) + 1):
                try:
                    found, small = detect_in_raster(
                        self.detector, path, self.min_conf, self.report, show_progress=done == 1
                    )
                    yield _Picture(path, name, small.image, done, preview=small), found
                except TensorBoxError as error:
                    self.report(error)

        self._write(results(), len(files))

    def watch(self, stream: Source) -> None:
        """Write every output for a camera or an address, until it ends or is interrupted."""

        def results() -> _Results:
            with closing(detect_frames(self.detector, stream, self.min_conf, self.tile)) as frames:
                for frame, found in frames:
                    yield _picture_of(frame, stream, Path("stream.mp4"), 0), found

        if stream.is_live:
            say(f"Predicting on {stream.name}. Ctrl-C ends it.")
        self._write(results(), None if stream.is_live else 1)

    @property
    def _least(self) -> dict[str, float]:
        if self.min_conf is None:
            return self.detector.thresholds
        return dict.fromkeys(self.detector.classes, self.min_conf)

    def report(self, error: TensorBoxError) -> None:
        self.failures += 1
        console.error(error)

    def _pictures(self, named: Sequence[tuple[Path, Path]]) -> Iterator[_Picture]:
        for done, (path, name) in enumerate(named):
            try:
                if is_video(path):
                    video = VideoFile(path)
                    video.contrast = description_of(self.detector).preprocessing.contrast
                    yield from (_picture_of(frame, video, name, done) for frame in video)
                else:
                    yield _Picture(path, name, read_for(self.detector, path), done + 1)
            except TensorBoxError as error:
                self.report(error)

    def _write(self, results: _Results, files: int | None) -> None:
        """`files` is None for a live source, whose boxes are saved as they come."""
        stop = None
        with closing(results):
            if not (first := next(results, None)):  # with no result at all, earlier ones stay
                return
            set_aside_live_results(self.out)
            with ExitStack() as stack:
                record = self._recorder(stack, is_live=files is None)
                stack.callback(self._drawings.close)
                advance = stack.enter_context(progress("Predicting", files, self._done_so_far))
                try:
                    for picture, found in chain([first], results):
                        with uninterrupted():
                            record(picture, found)
                            self._take(picture, found)
                        advance(picture.done)
                except (KeyboardInterrupt, TensorBoxError) as error:
                    stop = error  # the files are finished first
                with uninterrupted():
                    stack.close()
                    self._finish()
        if stop:
            raise stop

    def _recorder(self, stack: ExitStack, is_live: bool) -> Callable[[_Picture, Detections], None]:
        """Open the files of boxes and counts, and return a function that adds a picture to both."""

        def has_results() -> bool:
            return bool(self._seen)

        boxes, counts = (
            path if is_live else stack.enter_context(never_lost(path, has_results, self.report))
            for path in (self.out / PREDICTIONS, self.out / COUNTS)
        )
        file = counts.open("w", 1, encoding="utf-8", errors="backslashreplace", newline="")
        table, folder = csv.writer(stack.enter_context(file)), self.out.resolve()
        table.writerow(["image_path", "frame", "class", "count"])
        write = stack.enter_context(predictions_writer(boxes, self.detector.classes, growing=True))
        model = self.detector.source.absolute()
        is_checkpoint = model.with_name(f"{model.name}.index").is_file()

        def record(picture: _Picture, found: Detections) -> None:
            source, frame, detector = picture.source, picture.frame, self.detector
            keys = frame_keys(frame, detector.threshold, detector.thresholds) if frame else {}
            if is_checkpoint and not self._seen:  # `total` asks its run what it was trained on
                keys["model"] = relative_name(model, folder)
            number = frame.number if frame else None
            write(source, number, found, **keys)
            name = source if isinstance(source, str) else relative_name(source, folder)
            table.writerows([as_text(name), number, as_text(c), n] for c, n in found.counts.items())

        return record

    def _take(self, picture: _Picture, found: Detections) -> None:
        self._seen["frame" if picture.frame else "image"] += 1
        self._totals.update(found.counts)
        if self.zones:
            self.zones.add(Path(picture.source), found)
        if self.format:
            self._label(picture, found)
        path = self.out / DRAWN / picture.name
        if self.draw and self._drawings.wants(path):
            self._draw(picture, found, path)
        elif not (picture.frame and picture.frame.number):
            with suppress(OSError):  # an earlier drawing would show other boxes
                path.unlink()

    def _label(self, picture: _Picture, found: Detections) -> None:
        path, name = Path(picture.source), picture.name
        if picture.frame:  # labelling tools take images
            path = (
                self.out.absolute() / FRAMES / name / f"{name.stem}_{picture.frame.number:06d}.jpg"
            )
            if not self._drawings.save(picture.image, path):
                return
        height, width = picture.image.shape[:2]
        size = picture.preview.size if picture.preview else (width, height)
        boxes = replace(as_annotation(found, path), size=size)
        self._labelled.append(
            boxes if self.format in LAYER_FORMATS else replace(boxes, scores=None)
        )

    def _draw(self, picture: _Picture, found: Detections, path: Path) -> None:
        image = picture.image
        if self.show_suppressed:
            candidates = self.detector.candidates(image).above(self._least)
            image = draw_boxes(image, candidates.boxes, colour=RED)
        if picture.preview:
            self._drawings.save(picture.preview.drawn(found), path)
        elif picture.frame and picture.video:
            self._drawings.add_frame(found.draw(image), picture.frame.time, picture.video, path)
        else:
            # Not `found.draw`: its array would be a third copy of an image that may be very large.
            boxes = found.boxes, found.labels, found.classes, found.scores
            self._drawings.save(picture_with_boxes(image, *boxes), path)

    def _done_so_far(self) -> str:
        return " and ".join(count(number, noun) for noun, number in self._seen.items())

    def _finish(self) -> None:
        written = [PREDICTIONS, COUNTS, *([f"{DRAWN}/"] if self.draw else [])]
        if self.zones:
            self.zones.write(self.out)
            written.append(ZONES)
        if self.format:
            path = labels_path(self.out, self.format)
            write_dataset(
                Dataset(tuple(self._labelled), self.detector.classes, path), path, self.format
            )
            written.append(path.name)
        totals, where = self._totals, self._done_so_far() or "0 images"
        by_class = ", ".join(f"{name}: {number:,}" for name, number in totals.most_common(10))
        lowest, highest = (f"{end(self._least.values()):.3g}" for end in (min, max))
        by_name = f"at least its class's threshold, {lowest} to {highest},"
        least = f"{lowest} or more" if lowest == highest else by_name
        say(
            f"Found {count(totals.total(), 'box')} with a score of {least} in "
            + (f"{where} ({by_class})." if len(totals) > 1 else f"{where}.")
        )
        say(f"Wrote {', '.join(written)} in {self.out}")


def _picture_of(frame: Frame, video: Source, name: Path, done: int) -> _Picture:
    share = min(1, frame.time / video.duration) if video.duration else 0
    origin = video.path or video.name
    return _Picture(origin, name, frame.image, done + share, frame, video)
