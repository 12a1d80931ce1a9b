"""Which path continues which: after an occlusion, a sharp turn, or a long wait in one place."""

from collections import Counter
from math import hypot, inf

from tensorbox.counting.tracking.linker import OTHER_CLASS, best_pairs, sparseness
from tensorbox.counting.tracking.motion import Motion
from tensorbox.counting.tracking.paths import Path
from tensorbox.counting.tracking.sightings import View

LONGEST_GAP = 2.5  # seconds for which a moving object may be hidden
LEAST_REST = 0.8  # seconds that an object must have stood to be awaited for longer:
PATIENCE = 15, 60.0  # so many times as long as it stood, up to so many seconds
SAME_PLACE = 0.5  # the IoU with its box at which a standing object is back, or is replaced
STANDING = 0.5  # sizes a second, below which an object may be standing

WORST_JOIN = -10.0  # the lowest fit of two paths that are joined
SHARP_TURN = -6.0  # the fit of a path that begins within a step of where one has just ended
FEW_BOXES = -4.0  # added for a path of one box, which may well be false; less for more
FLICKER = 0.4  # two paths are of different classes if they agree on less than this share of boxes

_FARTHEST = 5  # sizes beyond what their speeds cover: further pairs are not even tried
_VOTES = 15  # boxes at a path's end that tell its class there


def join(paths: list[Path], until: float, view: View) -> set[Path]:
    """Let each path that began by `until` take over the one that it continues. Returns those.

    `paths` are in the order of their latest beginnings, so that chains resolve.
    """
    heads = [path for path in paths if not path.is_decided]
    if not heads or heads[0].times[0] > until:
        return set()
    tails = [path for path in paths if path.last_frame < heads[-1].first_frame]
    gains = {}
    for head in heads:  # those that began later compete, and are decided later
        if earlier := [tail for tail in tails if tail.last_frame < head.first_frame]:
            arriving = head.arriving()
            for tail in earlier:
                if (gain := _fit(tail, head, arriving, view) - WORST_JOIN) > 0:
                    gains[head, tail] = gain
    pairs, due = best_pairs(gains), [head for head in heads if head.times[0] <= until]
    for head in due:
        head.is_decided = True
        # A tail that has just been joined itself may show that it is of another class.
        is_suspect = pairs.get(head) in pairs and _agreement(pairs[head], head) < FLICKER
        if is_suspect and _fit(pairs[head], head, head.arriving(), view) < WORST_JOIN:
            del pairs[head]
        if head in pairs:
            head.continue_from(pairs[head])
        if head.confident > 2:
            for tail in tails:
                if tail.last_frame < head.first_frame and _overlap(tail, head) > SAME_PLACE:
                    tail.is_replaced = True
    return {pairs[head] for head in due if head in pairs}


def is_awaited(path: Path, time: float) -> bool:
    """Whether a path that has ended had stood for long enough to be still there at `time`."""
    stood = path.ending().stood
    is_in_time = time - path.times[-1] <= min(PATIENCE[0] * stood, PATIENCE[1])
    return stood >= LEAST_REST and is_in_time and path.confident > 2 and not path.is_replaced


def _fit(tail: Path, head: Path, arriving: Motion, view: View) -> float:
    """How well a path that begins as `arriving` continues one that has ended."""
    leaving, gap = tail.ending().motion, arriving.time - tail.times[-1]
    slower, faster = sorted([leaving.speed, arriving.speed])
    distance = hypot(arriving.x - leaving.x, arriving.y - leaving.y) / arriving.size
    if distance > faster * gap + _FARTHEST or (tail.is_replaced and leaving.speed < STANDING):
        return -inf

    fits, is_standing = [-inf], slower < STANDING
    if gap <= LONGEST_GAP and (expected := leaving.at(arriving.time)).is_in(view):
        # Sparse frames leave a course less certain, which lowers the fit of the right one too.
        frames = head.first_frame - tail.last_frame
        allowance = sparseness(gap / frames) if faster > STANDING else 0.0
        fits.append(expected.fit_of_motion(arriving) + allowance)
        if frames <= 2 and view.holds(expected.x, expected.y):
            last = Motion.start(tail.times[-1], tail.boxes[-1])
            dx, dy, wider, higher = last.offset(head.boxes[0])
            if hypot(dx, dy) < (faster * gap + 0.2) * last.size:
                fits.append(SHARP_TURN + last.fit_of_shape(wider, higher))
    if is_awaited(tail, arriving.time) and (overlap := _overlap(tail, head)) > SAME_PLACE:
        fits.append(WORST_JOIN + 4 * overlap)
        is_standing = True

    boxes = min(len(tail.boxes), len(head.boxes))
    fit = max(fits) + FEW_BOXES / boxes**1.5
    if fit > WORST_JOIN and _agreement(tail, head) < FLICKER:
        # Nothing can take over a moving object's course, but it can be put down in its place.
        fit += -inf if is_standing and boxes > 2 else OTHER_CLASS
    return fit


def _overlap(tail: Path, head: Path) -> float:
    """The IoU of where one path rested and where another began, even if only partly seen."""
    rest = tail.ending().rest
    if not any(rest.holds(box) for box in head.boxes[:2]):
        return 0.0
    return max(rest.iou(box) for box in head.boxes[:_VOTES])


def _agreement(tail: Path, head: Path) -> float:
    """The share of their nearest boxes on whose classes two paths agree."""
    before = Counter(box.label for box in tail.boxes[-_VOTES:])
    after = Counter(box.label for box in head.boxes[:_VOTES])
    return sum(min(before[n] / before.total(), after[n] / after.total()) for n in before)
