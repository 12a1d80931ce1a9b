"""An endless, numbered stream of samples. Sample n depends only on the seed and on n."""

import copy
import threading
from typing import Literal, NamedTuple, Self

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.annotations.dataset import Annotation, Dataset
from tensorbox.console import warn
from tensorbox.errors import TensorBoxError
from tensorbox.feed.grids import Grid
from tensorbox.feed.jitter import View, jittered, steady
from tensorbox.feed.precomputed import Arrays, Precomputer
from tensorbox.feed.pyramid import on_some_level
from tensorbox.hypes.settings import Sampling
from tensorbox.hypes.sizing import network_size, resized
from tensorbox.media.images import read_image

Phase = Literal["train", "test"]

_ORDER, _JITTER = 0, 1  # separate random streams
_MIXED_IMAGES = 96  # the repeats of an image are spread among those of this many others


class Sample(NamedTuple):
    """One crop with its grid targets."""

    image: np.ndarray  # [height, width, 3] uint8
    confidences: np.ndarray  # [cells, rnn_len] int32
    boxes: np.ndarray  # [cells, rnn_len, 4] float32
    features: Arrays  # see `precomputed`; often empty


class Origin(NamedTuple):
    """Where a crop came from, which is needed to add its features later."""

    path: str  # of its image
    frame: list[float]  # see `View`


class ViewCache:
    """Images at the network's scale, kept until the memory limit is reached.

    Nothing is evicted: under a fresh shuffle each epoch, no other policy would hit more often.
    """

    def __init__(self, settings: Sampling) -> None:
        self._settings, self._input = settings, settings.input
        self._views: dict[Annotation, View] = {}
        self._room = settings.cache_mb * 2**20
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple:
        return ViewCache, (self._settings,)  # another process gets an empty one

    def shrink(self, sharers: int) -> None:
        """Keep to an equal share of the memory limit."""
        self._room //= sharers

    def close(self) -> None:
        """Give up the images, and keep no more."""
        with self._lock:
            self._views, self._room = {}, 0

    def __getitem__(self, annotation: Annotation) -> View:
        view = self._views.get(annotation)
        if view is None:
            view = self._load(annotation)
            with self._lock:
                if view.image.nbytes <= self._room:
                    self._views[annotation] = view
                    self._room -= view.image.nbytes
        return view

    def _load(self, annotation: Annotation) -> View:
        image = read_image(annotation.path, annotation.size, self._input.contrast)
        height, width = image.shape[:2]
        size = network_size(self._input, (width, height))
        boxes = geometry.clipped(annotation.boxes, width, height)
        boxes = geometry.scaled(boxes, size[0] / width, size[1] / height)
        inside = geometry.areas(boxes) > 0
        labels, ignore = annotation.labels[inside], annotation.ignore[inside]
        return View(resized(image, size), boxes[inside], labels, ignore)


class Samples:
    """`samples[n]` is the nth crop of a data set, with its targets. Any thread may ask for it."""

    def __init__(
        self,
        dataset: Dataset,
        settings: Sampling,
        phase: Phase,
        cache: ViewCache | None = None,
        precomputer: Precomputer | None = None,
    ) -> None:
        self.dataset, self.phase = dataset, phase
        crop = settings.input.image_width, settings.input.image_height
        self.grid = Grid.of(settings.cells, crop)
        self._cache = cache or ViewCache(settings)
        self._precomputer = precomputer or Precomputer()
        self._repeats = settings.repeats
        self._seed = [settings.seed, phase == "test"]
        varied = phase == "train" and settings.use_jitter
        self._jitter = settings.jitter if varied else steady(settings.jitter)
        self._levels = settings.input.pyramid_levels
        self._skip_bad_images = settings.skip_bad_images
        self._skipped: set[Annotation] = set()
        self._shuffle = (-1, np.arange(0))  # the latest epoch and its order
        # Crops favour rare classes.
        self._class_weights = 1 / np.sqrt(np.maximum(dataset.objects_per_class(), 1))

    def __getitem__(self, number: int) -> Sample:
        sample, origin = self.bare(number)
        return sample._replace(features=self.features(number, sample.image, origin))

    def blank(self) -> Sample:
        """Zeros of the shapes and types that every sample has."""
        image = np.zeros((self.grid.height, self.grid.width, 3), np.uint8)
        slots = self.grid.cells, self.grid.rnn_len
        targets = np.zeros(slots, np.int32), np.zeros((*slots, 4), np.float32)
        return Sample(image, *targets, self._precomputer.blank(image))

    def for_producer(self) -> Self:
        """A copy to send to another process. The models behind the features stay in this one."""
        light = copy.copy(self)
        light._precomputer = Precomputer()
        return light

    def share_cache(self, sharers: int) -> None:
        """Keep to an equal share of the memory for images, among that many processes."""
        self._cache.shrink(sharers)

    def bare(self, number: int) -> tuple[Sample, Origin]:
        """The part of a sample that a producer makes: all but its features."""
        annotation, whole = self._readable(number)
        view = self._cropped(whole, number)
        confidences, boxes, _ = self.grid.encode(view.boxes, view.labels, view.ignore)
        origin = Origin(str(annotation.path), np.asarray(view.frame).tolist())
        return Sample(view.image, confidences, boxes, {}), origin

    def features(self, number: int, crop: np.ndarray, origin: Origin) -> Arrays:
        """What `bare(number)` left out. The image is read only if its tokens are unknown."""
        cache, path = self._precomputer.tokens, origin.path
        tokens = cache(path, lambda: self._readable(number)[1].image) if cache else None
        return self._precomputer(crop, tokens, origin.frame)

    def annotation(self, number: int) -> Annotation:
        """The image behind a sample. Each pass takes every image `repeats` times, reshuffled."""
        annotations = self.dataset.annotations
        epoch, position = divmod(number, len(annotations) * self._repeats)
        shuffle = self._shuffle
        if shuffle[0] != epoch:
            random = np.random.default_rng([*self._seed, _ORDER, epoch])
            shuffle = self._shuffle = (epoch, epoch_order(len(annotations), self._repeats, random))
        return annotations[shuffle[1][position]]

    def view(self, number: int) -> View:
        """The crop of sample `number`, with its boxes, before they are encoded as targets."""
        return self._cropped(self._readable(number)[1], number)

    def _cropped(self, whole: View, number: int) -> View:
        random = np.random.default_rng([*self._seed, _JITTER, number])
        whole, sought = on_some_level(whole, self._levels, random)
        weights = self._class_weights[whole.labels] * sought
        return jittered(whole, (self.grid.width, self.grid.height), self._jitter, weights, random)

    def _readable(self, number: int) -> tuple[Annotation, View]:
        for later in range(2 * len(self.dataset.annotations) * self._repeats):  # a whole epoch
            annotation = self.annotation(number + later)
            if annotation in self._skipped:
                continue
            try:
                return annotation, self._cache[annotation]
            except TensorBoxError as error:
                if not self._skip_bad_images:
                    raise
                self._skipped.add(annotation)
                warn(f"skipping {error}")
        raise TensorBoxError(
            f"{self.dataset.source}: none of its images can be read any more. "
            "Check that the folder or drive is still there."
        )


def epoch_order(images: int, repeats: int, random: np.random.Generator) -> np.ndarray:
    """The images of one epoch. An image's repeats come close together, while it is still cached."""
    order = random.permutation(images)
    if repeats == 1:
        return order
    places = np.repeat(np.arange(images), repeats)
    return order[places[np.argsort(places + random.uniform(0, _MIXED_IMAGES, len(places)))]]
