"""Telling images that show no object from those that nobody has labelled.

Many tools export every image of a task, and a sequence's labels simply have no row for a frame.
Such an image is taken to be empty, unless it is one of a long run.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from tensorbox.annotations.builder import Entry
from tensorbox.annotations.locating import natural_order
from tensorbox.annotations.problems import Log

_LONG_AT_AN_END, _LONG = 5, 20  # images in a row
_USUAL_NEGATIVES = 0.1  # the share of background images that YOLO's makers recommend at most
_BACKGROUND = re.compile(r"(?i)(?<![a-z])(background|bg|negative|neg|empty|blank)s?(?![a-z])")
_KEY = "--set data.skip_unlabelled_images"


def without_unlabelled(entries: list[Entry], skip: bool | None, log: Log) -> list[Entry]:
    """`skip` leaves out all doubtful images, or none. By default, their long runs are left out."""
    doubtful = {
        entry
        for entry in entries
        if not (entry.rows or entry.is_vouched or entry.boxes_lost)
        and not _BACKGROUND.search(f"{entry.path.parent.name} {entry.path.stem}")
    }
    if skip is not None or len(doubtful) in (0, len(entries)):
        return [entry for entry in entries if not (skip and entry in doubtful)]
    if runs := set(_in_long_runs(entries, doubtful)):
        first = next(entry for entry in entries if entry in runs)
        message = (
            f"{len(runs):,} images, from {first.path.name} on, are in long runs without a box. "
            f"They look unlabelled, and are left out. If they show no object, use {_KEY}=false."
        )
        log.warn("unlabelled stretch", first.origin, message)
    kept = [entry for entry in entries if entry not in runs]
    bare = [entry for entry in kept if entry in doubtful and entry.file.path == entry.path]
    if len(bare) > _USUAL_NEGATIVES * len(entries):
        message = (
            f"it has no label file, like {len(bare):,} of the {len(entries):,} images, and counts "
            f"as showing no object. If they are just not labelled yet, use {_KEY}=true."
        )
        log.warn("partly labelled set", bare[0].origin, message)
    return kept


def _in_long_runs(entries: Sequence[Entry], doubtful: set[Entry]) -> Iterator[Entry]:
    """People label in the order of the list, or of the names within each folder."""
    lists, folders = defaultdict(list), defaultdict(list)
    for entry in entries:
        lists[entry.split].append(entry)
        folders[entry.split, entry.path.parent].append(entry)
    by_name = (sorted(each, key=lambda e: natural_order(e.path)) for each in folders.values())
    for series in (*lists.values(), *by_name):
        for is_doubtful, members in groupby(series, doubtful.__contains__):
            run = list(members)
            is_at_an_end = run[0] is series[0] or run[-1] is series[-1]
            if is_doubtful and len(run) >= (_LONG_AT_AN_END if is_at_an_end else _LONG):
                yield from run
