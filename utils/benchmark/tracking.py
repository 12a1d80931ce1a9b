"""Score the tracker and the counter on MOTChallenge sequences, and on simulated scenes.

    python -m utils.benchmark tracking MOT15/train/TUD-Campus ... [--harder] [--scenes 20] [--speed]

A sequence is a folder with `det/det.txt`, `gt/gt.txt` and `seqinfo.ini`. Seven upright lines divide
the frame into eighths. Wrong counts add up the differences between the counted and the true
crossings of each line in each direction.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from tensorbox.annotations.formats.mot import sequence_info
from tensorbox.boxes import ious
from tensorbox.counting.counter import Counter
from tensorbox.counting.regions import Line, Regions
from tensorbox.counting.tracking import LiveTracker, Tracker, Tracks, choose_threshold
from tensorbox.inference import Detections
from utils.benchmark import scenes

CLASSES = ("person",)


class Clip(NamedTuple):
    """Each frame's true and detected boxes, as rows [n, 6] of id, x1, y1, x2, y2, score."""

    truth: list[np.ndarray]
    found: list[np.ndarray]
    rate: float
    size: tuple[int, int]
    threshold: float | None = None


def read_clip(folder: Path) -> Clip:
    info = sequence_info(folder)
    rate, size, length = info.rate, info.size, info.length
    if not (rate and size and length):
        raise SystemExit(f"{folder} has no seqinfo.ini with its rate, size and length.")

    def frames(name: str) -> list[np.ndarray]:
        rows = np.loadtxt(folder / name, delimiter=",")
        rows[:, 4:6] += rows[:, 2:4]
        return [rows[rows[:, 0] == number + 1, 1:7] for number in range(length)]

    return Clip(frames("gt/gt.txt"), frames("det/det.txt"), rate, size)


def slower(clip: Clip, step: int) -> Clip:
    return Clip(clip.truth[::step], clip.found[::step], clip.rate / step, clip.size)


def swaying(clip: Clip) -> Clip:
    """As filmed by someone who walks: the view swings by 6% of its width, and bobs."""
    phases = 2 * np.pi * np.arange(len(clip.truth)) / clip.rate
    xs, ys = 0.06 * np.sin(phases / 4) + 0.015 * np.sin(phases), 0.01 * np.sin(2 * phases)
    shifts = clip.size[0] * np.column_stack([0 * xs, xs, ys, xs, ys, 0 * xs])
    truth, found = (list(map(np.add, frames, shifts)) for frames in clip[:2])
    return clip._replace(truth=truth, found=found)


def thinned(clip: Clip) -> Clip:
    random = np.random.default_rng(0)
    return clip._replace(found=[rows[random.random(len(rows)) > 0.3] for rows in clip.found])


HARDER: dict[str, Callable[[Clip], Clip]] = {
    "played backwards": lambda clip: clip._replace(truth=clip.truth[::-1], found=clip.found[::-1]),
    "every 4th frame": lambda clip: slower(clip, 4),
    "three times as fast": lambda clip: slower(clip, 3)._replace(rate=clip.rate),
    "30% of the boxes removed": thinned,
    "a swaying camera": swaying,
}


def approaching(speed: float, rate: float, seed: int = 0) -> Clip:
    """Simulated people whom a camera passes at `speed` m/s. Their boxes grow and speed up."""
    random, size, seconds = np.random.default_rng(seed), (1280, 720), 40
    people = round(0.5 * (30 + seconds * speed))
    starts = random.uniform((-8, 3), (8, 33 + seconds * speed), (people, 2))  # across and ahead
    velocities = random.normal((0, -speed), (0.15, 0.9), (people, 2))
    truth, found = [], []
    for time in np.arange(0, seconds, 1 / rate):
        x, z = (starts + velocities * time).T
        corners = np.column_stack([x - 0.3, 0 * x - 0.5, x + 0.3, 0 * x + 1.2])  # metres
        boxes = 900 * corners / z[:, None] + np.tile(size, 2) / 2
        ids = np.flatnonzero((z > 2) & (z < 25) & (np.abs(x / z) < 0.68))
        boxes, z = boxes[ids], z[ids]
        truth.append(np.column_stack([ids + 1, boxes, np.ones(len(ids))]))
        covers = (ious(boxes, boxes) > 0.2) & (z < z[:, None])
        errors = random.normal(0, 0.08, boxes.shape) * (900 / z[:, None])  # 8 cm
        rows = np.column_stack([0 * ids, boxes + errors, np.ones(len(ids))])
        found.append(rows[~covers.any(axis=1) & (random.random(len(ids)) > 0.15)])
    return Clip(truth, found, rate, size)


def follow(clip: Clip) -> tuple[list[Tracks], list[Tracks]]:
    """The tracks in each frame as they come at once, and with hindsight."""
    frames = [
        (number / clip.rate, Detections(r[:, 1:5], r[:, 5], np.zeros(len(r), np.int32), CLASSES))
        for number, r in enumerate(clip.found)
    ]
    threshold = clip.threshold or choose_threshold(frames)
    live, tracker = LiveTracker(threshold, clip.size), Tracker(threshold, clip.size)
    first = [live.update(number, *frame) for number, frame in enumerate(frames)]
    second = [each for number, frame in enumerate(frames) for each in tracker.add(number, *frame)]
    return first, second + tracker.finish()


def hota_and_idf1(truth: list[np.ndarray], tracks: list[Tracks]) -> tuple[float, float]:
    """HOTA (Luiten and others, 2021) and IDF1 (Ristani and others, 2016)."""
    frames = [
        (rows[:, 0].astype(int), each.ids, ious(rows[:, 1:5], each.boxes))
        for rows, each in zip(truth, tracks, strict=True)
    ]
    true_ids, ids = (np.concatenate([frame[side] for frame in frames]) for side in (0, 1))
    lengths = np.bincount(true_ids)[:, None] + np.bincount(ids, minlength=1)  # of each pair of ids
    soft, agreed = np.zeros((2, *lengths.shape))
    for a, b, overlaps in frames:
        others = overlaps.sum(axis=0) + overlaps.sum(axis=1, keepdims=True) - overlaps
        soft[np.ix_(a, b)] += overlaps / np.maximum(others, 1e-9)
        agreed[np.ix_(a, b)] += overlaps >= 0.5
    alignment = soft / np.maximum(lengths - soft, 1e-9)

    levels = np.arange(1, 20) / 20
    matches = np.zeros((*lengths.shape, len(levels)))
    for a, b, overlaps in frames:
        rows, columns = linear_sum_assignment(alignment[np.ix_(a, b)] * overlaps, maximize=True)
        matches[a[rows], b[columns]] += overlaps[rows, columns, None] >= levels
    association = (matches**2 / np.maximum(lengths[..., None] - matches, 1)).sum(axis=(0, 1))
    boxes = len(true_ids) + len(ids)
    hota = np.sqrt(association / (boxes - matches.sum(axis=(0, 1)))).mean()
    return hota, 2 * agreed[linear_sum_assignment(agreed, maximize=True)].sum() / boxes


def crossings(frames: list[np.ndarray], xs: list[int]) -> np.ndarray:
    """How many went right and how many left [k, 2] over the upright lines at `xs` [k].

    `frames` has rows of id, x1, y1, x2. A box's middle must clear a line by a quarter of its width.
    """
    rows, counts = np.concatenate(frames), np.zeros((len(xs), 2), int)
    for person in np.unique(rows[:, 0]):
        left, right = rows[rows[:, 0] == person][:, [1, 3]].T
        for x, count in zip(xs, counts, strict=True):
            offsets = ((left + right) / 2 - x) / (right - left)
            steps = np.diff(np.sign(offsets[np.abs(offsets) > 0.25]))
            count += (steps > 0).sum(), (steps < 0).sum()
    return counts


def counted(tracks: list[Tracks], xs: list[int], size: tuple[int, int]) -> np.ndarray:
    """The same by the counter of `tensorbox count`."""
    lines = tuple(Line(str(x), np.array([[x, 0], [x, size[1]]])) for x in xs)
    counter = Counter(Regions(lines), CLASSES, size)
    for each in tracks:
        counter.update(each)
    return np.array([[line.total("forward"), line.total("backward")] for line in counter.lines])


def scores(clip: Clip) -> dict[str, list[float]]:
    """For each pass: HOTA, IDF1, the wrong counts and the true crossings."""
    xs = [clip.size[0] * eighths // 8 for eighths in range(1, 8)]
    true, (first, second) = crossings(clip.truth, xs), follow(clip)

    def figures(tracks: list[Tracks], counts: np.ndarray) -> list[float]:
        return [*hota_and_idf1(clip.truth, tracks), np.abs(counts - true).sum(), true.sum()]

    # The counter takes a missing track for ended, and only the second pass fills the gaps.
    first_rows = [np.column_stack([each.ids, each.boxes]) for each in first]
    return {
        "hindsight": figures(second, counted(second, xs, clip.size)),
        "at once": figures(first, crossings(first_rows, xs)),
    }


def show(title: str, clips: list[Clip]) -> None:
    results = [scores(clip) for clip in clips]
    for name in results[0]:
        hota, idf1, wrong, true = np.sum([result[name] for result in results], axis=0)
        means = f"HOTA {hota / len(clips):.3f}  IDF1 {idf1 / len(clips):.3f}"
        print(f"{title:26} {name:12} {means}  wrong counts {wrong:.0f} of {true:.0f}")


def show_scenes(seeds: int) -> None:
    for kind in (*scenes.KINDS, scenes.blur):
        for title, flaws in ("right boxes", scenes.Flaws()), ("flawed boxes", scenes.FLAWED):
            figures = []
            for random in map(np.random.default_rng, range(1000, 1000 + seeds)):
                scene = kind(random)
                true, (counts, tracker) = scene.truth(), scene.counted(flaws, random)
                wrong, warns = (
                    (counts - true).total() + (true - counts).total(),
                    bool(tracker.doubts()),
                )
                figures.append([wrong, true.total(), not wrong, warns, wrong > 0 and not warns])
            wrong, true, exact, warned, silent = np.sum(figures, axis=0)
            print(
                f"{kind.__name__:10} {title:13} wrong counts {wrong} of {true}; of {seeds} scenes "
                f"{exact} exact, {warned} with a warning, {silent} wrong without one"
            )


def show_speed(objects: int, seconds: int) -> None:
    """For things that circle at 25 frames a second, with one line and one zone."""
    random = np.random.default_rng(0)
    size = min(40, 150 / objects**0.5)

    def circle(x: float, y: float) -> scenes.Route:
        return lambda t: (x + 60 * np.sin(t + y), y + 60 * np.cos(t + y), 1)

    centres = random.uniform(100, (540, 380), (objects, 2))
    things = [scenes.Thing(0, seconds, circle(x, y), (size, size)) for x, y in centres]
    scene = scenes.Scene(things, 25, xs=(320,), zones=[(200, 150, 440, 350)])
    start = process_time()
    scene.counted(scenes.Flaws(), random)
    rate = 25 * (seconds + 1) / (process_time() - start)
    print(f"{objects} objects: {rate:,.0f} frames in a second of CPU time")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sequences", nargs="*", type=Path)
    parser.add_argument(
        "--harder", action="store_true", help="also altered copies, and a moving camera"
    )
    parser.add_argument("--scenes", type=int, help="also so many simulated scenes of each kind")
    parser.add_argument(
        "--speed", action="store_true", help="also time the tracker and the counter"
    )


def run(arguments: argparse.Namespace) -> None:
    clips = list(map(read_clip, arguments.sequences))
    for folder, clip in zip(arguments.sequences, clips, strict=True):
        show(folder.name, [clip])
    if clips:
        show("all", clips)
    if arguments.harder:
        for title, alter in HARDER.items() if clips else ():
            show(title, list(map(alter, clips)))
        show("simulated walk", [approaching(1.3, 14)])
        show("simulated drive", [approaching(8, 10)])
    if arguments.scenes:
        show_scenes(arguments.scenes)
    if arguments.speed:
        show_speed(5, 200)
        show_speed(300, 10)
