"""A folder that is being labelled: its images, its store, its model and what to label next."""

import threading
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from tensorbox.errors import TensorBoxError
from tensorbox.labelling import choosing
from tensorbox.labelling.assistant import Assistant, Loaded
from tensorbox.labelling.corrections import corrections
from tensorbox.labelling.listing import Listing
from tensorbox.labelling.store import Box, Store, Summary
from tensorbox.media.images import read_image
from tensorbox.system.files import locked

WORK_FOLDER = ".tensorbox"  # hidden, so that no command takes the runs' pictures for the user's
POOL_SIZE = 200  # the next image is chosen from a sample of this many
_AGREEING_IOU = 0.5
_RESCAN_SECONDS = 2


class Project:
    """Use it as a context manager. Only one process at a time can open a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.listing = Listing(folder)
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
        self.assistant = Assistant(folder, folder / WORK_FOLDER / "runs", self.store)
        self.is_reviewing = False  # whether the model should look at every labelled image
        self._thumbnails: dict[str, np.ndarray | None] = {}  # None for an unreadable image
        self._disagreements: dict[str, tuple[int, int, int]] = {}  # model, revision, corrections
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

    def summaries(self) -> dict[str, Summary]:
        """Of the images that have a record and are still in the folder."""
        listed = self.listing.ids
        return {name: each for name, each in self.store.summaries().items() if name in listed}

    def train(self, flags: Sequence[object]) -> None:
        """Start training on the confirmed images, with these flags of `tensorbox train`."""
        done = [each for each in self.summaries().values() if each.status == "done"]
        if not any(each.counts for each in done):
            raise TensorBoxError("There is nothing to learn yet. Confirm an image that has boxes.")
        self.assistant.train(flags, len(done))

    def suggestions(self, name: str, loaded: Loaded) -> list[tuple[Box, float]]:
        """A model's boxes and scores for an image. Waits for them if they are not known yet."""
        try:
            rows = loaded.suggester.detect(self.folder / name, self.store.record(name).size)
        except TensorBoxError as error:
            self.assistant.give_up(loaded, error)
            raise
        return loaded.suggestions(rows)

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
                if (rows := loaded.suggester.found.get(self.folder / name)) is not None:
                    unsure[index] = choosing.uncertainty(rows[:, 5], loaded.suggester.threshold)
        shape = (len(labelled), candidates.shape[1])
        return list(seen)[choosing.most_useful(candidates, np.reshape(labelled, shape), unsure)]

    def disagreements(self) -> dict[str, int]:
        """For each labelled image that the model has seen, on how many boxes the two differ."""
        loaded, known = self.assistant.loaded, self._disagreements.copy()
        return {
            name: number
            for name, (model, _, number) in known.items()
            if loaded and model == loaded.model.id and name in self.listing.ids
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
            if loaded and self.folder / name not in loaded.suggester.found:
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

    def _compare_with_labels(self, loaded: Loaded) -> bool:
        stale = (
            name
            for name, each in self.summaries().items()
            if self._disagreements.get(name, ())[:2] != (loaded.model.id, each.revision)
        )
        names = list(islice(stale, 4))
        for name in names:
            record, threshold = self.store.record(name), loaded.suggester.threshold
            found = [box for box, score in self.suggestions(name, loaded) if score >= threshold]
            known = set(loaded.model.classes.values())
            labels = [box for box in record.boxes if box.ignore or box.class_id in known]
            number = corrections(found, labels, _AGREEING_IOU).total
            self._disagreements[name] = (loaded.model.id, record.revision, number)
        return bool(names)

    def _look_ahead_for_ever(self) -> None:
        pause = 2.0  # the page loads first
        while not self._closed.wait(pause):
            pause = 0.5
            with suppress(TensorBoxError):  # the page hears of a failed model from the assistant
                pause = 0 if self.look_ahead() else pause

    def _watch_folder(self) -> None:
        pause: float = _RESCAN_SECONDS
        while not self._closed.wait(pause):
            start = time.thread_time()
            self.listing = Listing(self.folder)
            pause = max(_RESCAN_SECONDS, 20 * (time.thread_time() - start))
