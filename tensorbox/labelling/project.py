"""A folder that is being labelled: its images, its store, its model and what to label next."""

import threading
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from tensorbox.boxes import centres
from tensorbox.errors import TensorBoxError
from tensorbox.labelling import choosing
from tensorbox.labelling.assistant import Assistant, Loaded
from tensorbox.labelling.doubts import Doubt, doubts, priority
from tensorbox.labelling.listing import Listing
from tensorbox.labelling.records import Box, Record, Suggestion
from tensorbox.labelling.store import Store, Summary
from tensorbox.media.images import read_image, read_size
from tensorbox.system.files import locked

WORK_FOLDER = ".tensorbox"  # hidden, so that no command takes the runs' pictures for the user's
POOL_SIZE = 200  # the next image is chosen from a sample of this many
_RESCAN_SECONDS = 2


class Project:
    """Use it as a context manager. Only one process at a time can open a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.listing = Listing(folder)
        self.only: Collection[str] | None = None  # the names to which the listing is narrowed
        if not self.listing.ids:
            raise TensorBoxError(f"{folder}: holds no images. Name a folder that does, or a video.")
        (folder / WORK_FOLDER).mkdir(exist_ok=True)
        refusal = (
            f"{folder}: another `tensorbox label` has it open. Use that one's link, or stop it."
        )
        with ExitStack() as stack:
            stack.enter_context(locked(folder / WORK_FOLDER / "lock", refusal))
            self.store = Store(folder)
            self._lock = stack.pop_all()
        self.assistant = Assistant(folder, folder / WORK_FOLDER, self.store)
        self.is_reviewing = False  # whether the model should look at every labelled image
        self._thumbnails: dict[str, np.ndarray | None] = {}  # None for an unreadable image
        self._priorities: dict[str, tuple[object, float]] = {}  # each with what it was made from
        self._checked: dict[str, int] = {}  # when each photo had last changed, at its last check
        self._detected: set[tuple[int, str]] = set()  # by which model, and which image
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self.assistant.close()
        self._lock.close()

    def work_in_background(self) -> None:
        """Notice new and removed images, and look at those that may be offered next."""
        for target in (self._watch_folder, self._look_ahead_for_ever):
            threading.Thread(target=target, daemon=True).start()

    def list_only(self, names: Collection[str]) -> None:
        self.only, self.listing = names, Listing(self.folder, names)

    def record(self, name: str) -> Record:
        """An image's record, for its photo as it is now."""
        record = self.store.record(name)
        if not record.revision:
            return self._fitted(name, record)
        return self.store.record(name) if self.store.change([name], self._fitted) else record

    def follow_photos(self) -> None:
        """Fit the records to the photos that have changed."""
        times = {}
        for name in self.summaries():
            with suppress(OSError):
                times[name] = (self.folder / name).stat().st_mtime_ns
        names = iter(times.keys() - {name for name, _ in times.items() & self._checked.items()})
        while some := list(islice(names, 100)):  # the page can save in between
            self.store.change(some, self._fitted)
        self._checked = times

    def summaries(self) -> dict[str, Summary]:
        """Of the images that have a record and are still in the folder."""
        listed = self.listing.ids
        return {name: each for name, each in self.store.summaries().items() if name in listed}

    def train(self, flags: Sequence[object]) -> None:
        """Start training on the confirmed images, with these flags of `tensorbox train`."""
        done = [each for each in self.store.summaries().values() if each.status == "done"]
        if not any(each.counts for each in done):
            raise TensorBoxError("There is nothing to learn yet. Confirm an image that has boxes.")
        self.assistant.train(flags, len(done))

    def suggestions(self, name: str, loaded: Loaded) -> list[Suggestion]:
        """A model's boxes of today's classes. Waits for them if they are not known yet."""
        suggester, classes = loaded.suggester, self.store.classes
        try:
            rows = suggester.detect(self.folder / name, self.store.record(name).size)
        except TensorBoxError as error:
            self.assistant.give_up(loaded, error)
            raise
        ids = [classes.successor(loaded.model.classes.get(each)) for each in suggester.classes]
        rounded = np.column_stack([rows, _margins(rows, loaded)]).astype(np.float64).round(4)
        if side := self.store.point_size:
            rounded[:, :4] = np.tile(centres(rounded[:, :4]), 2) + np.repeat([-side, side], 2) / 2
        return [
            Suggestion(Box(x1, y1, x2, y2, ids[int(label)], False), score, margin)
            for x1, y1, x2, y2, label, score, margin in rounded.tolist()
            if ids[int(label)] is not None and x1 < x2 and y1 < y2
        ]

    def doubts(self, name: str, boxes: Sequence[Box], loaded: Loaded) -> list[Doubt]:
        """About those of an image's `boxes` whose class the model knows."""
        known = {self.store.classes.successor(id) for id in loaded.model.classes.values()}
        judged = [box for box in boxes if box.ignore or box.class_id in known]
        size = self.record(name).size
        return doubts(self.suggestions(name, loaded), judged, size) if size else []

    def next_image(self, skipped: Collection[str] = ()) -> str | None:
        """The most useful image that is not done and not among `skipped`, if there is one.

        Images that look like a skipped one are avoided, as are those that look like a done one.
        """
        pool, done = self._pool(skipped)
        known = self._thumbnails.copy()
        seen = {name: each for name in pool if (each := known.get(name)) is not None}
        if not seen:
            return pool[0] if pool else None
        candidates = np.array(list(seen.values()))
        labelled = [each for name in {*done, *skipped} if (each := known.get(name)) is not None]
        unsure = np.full(len(seen), np.nan)
        if loaded := self.assistant.loaded:
            for index, name in enumerate(seen):
                if (rows := loaded.suggester.known(self.folder / name)) is not None:
                    unsure[index] = choosing.uncertainty(_margins(rows, loaded), 1)
        shape = (len(labelled), candidates.shape[1])
        return list(seen)[choosing.most_useful(candidates, np.reshape(labelled, shape), unsure)]

    def priorities(self) -> dict[str, float]:
        """For each labelled image that the model has seen, how much it deserves a review."""
        loaded, known = self.assistant.loaded, self._priorities.copy()
        return {
            name: known[name][1]
            for name, each in self.summaries().items()
            if loaded and name in known and known[name][0] == (loaded.model.id, each.revision)
        }

    def look_ahead(self) -> bool:
        """Do a little of the work that the order of images needs. Returns whether there was any."""
        pool, done = self._pool()
        loaded = None if self.assistant.is_busy else self.assistant.loaded
        if loaded and self.is_reviewing and self._compare_with_labels(loaded):
            return True
        if names := [name for name in done + pool if name not in self._thumbnails][:4]:
            self._thumbnails |= {name: self._thumbnail(name) for name in names}
            return True
        for name in pool:
            if loaded and (loaded.model.id, name) not in self._detected:
                self._detected.add((loaded.model.id, name))
                self.suggestions(name, loaded)
                return True
        return False

    def _pool(self, skipped: Collection[str] = ()) -> tuple[list[str], list[str]]:
        """A sample of the images that are left, and the images that were confirmed last."""
        done = {n: each.revision for n, each in self.summaries().items() if each.status == "done"}
        left = (name for name in self.listing.shuffled if name not in done and name not in skipped)
        return list(islice(left, POOL_SIZE)), sorted(done, key=done.__getitem__)[-POOL_SIZE:]

    def _thumbnail(self, name: str) -> np.ndarray | None:
        try:
            return choosing.thumbnail(read_image(self.folder / name))
        except TensorBoxError:
            return None

    def _fitted(self, name: str, record: Record) -> Record:
        try:
            return record.on_photo_of(read_size(self.folder / name, record.size))
        except TensorBoxError:  # the page says what is wrong with an image when it opens it
            return record

    def _compare_with_labels(self, loaded: Loaded) -> bool:
        known = self.priorities()
        stale = [
            (each.reviewed, name)
            for name, each in self.summaries().items()
            if each.status != "new" and name not in known
        ]
        for _, name in sorted(stale)[:20]:
            record = self.record(name)
            weight = priority(self.doubts(name, record.boxes, loaded), record.boxes)
            self._priorities[name] = ((loaded.model.id, record.revision), weight)
        return bool(stale)

    def _look_ahead_for_ever(self) -> None:
        pause = 0.5
        while not self._closed.wait(pause):
            pause = 0.5
            with suppress(TensorBoxError):  # the page hears of a failed model from the assistant
                pause = 0 if self.look_ahead() else pause

    def _watch_folder(self) -> None:
        pause = 0.5  # the page loads first
        while not self._closed.wait(pause):
            start = time.thread_time()
            self.listing = Listing(self.folder, self.only)
            with suppress(TensorBoxError):  # a store that cannot be written is tried again
                self.follow_photos()
            pause = max(_RESCAN_SECONDS, 20 * (time.thread_time() - start))


def _margins(rows: np.ndarray, loaded: Loaded) -> np.ndarray:
    """Each score as a multiple of its class's threshold."""
    thresholds = np.maximum(loaded.suggester.thresholds, 1e-3)
    return rows[:, 5] / thresholds[rows[:, 4].astype(int)]
