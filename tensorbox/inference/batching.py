"""Finding boxes in many images quickly: decoding and resizing overlap the network's batches."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import closing
from typing import NamedTuple

import numpy as np

from tensorbox.inference.engines import Engine
from tensorbox.inference.parallel import Item, in_order
from tensorbox.inference.pipeline import Input, Pipeline
from tensorbox.inference.stitching import Found
from tensorbox.media.images import Size
from tensorbox.model.onnx.session import threads

# The most pixels in a batch. On a CPU, a batch only saves each operator's fixed cost, and a large
# one falls out of the processor's cache.
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 65_536, 4_000_000
_LARGEST_BATCH = 16
_ORIGINAL_PIXELS = 40_000_000  # of a batch's images, which the caller may hold until it is done


class Result(NamedTuple):
    """What an engine found in one image."""

    found: Found  # in the image's pixels
    dropped: float  # the best score that the limit on boxes dropped
    size: Size  # of the image


def find_in_each(
    engine: Engine, items: Iterable[Item], read: Callable[[Item], np.ndarray]
) -> Generator[Result, None, None]:
    """The result for the image `read(item)` of each item, in order.

    An error, in `items` or in `read`, is raised after the results of the items before it.
    """
    # With an image for each core, one thread an image is faster than all threads on each in turn.
    workers = 1 if isinstance(items, Sized) and len(items) < threads() else threads()
    if not isinstance(engine, Pipeline):

        def find(item: Item) -> Result:
            image = read(item)
            return Result(*engine(image), (image.shape[1], image.shape[0]))

        yield from in_order(find, items, workers)
        return

    def find_all(batch: list[Input]) -> list[Result]:
        results = engine.on_batch(batch)
        return [Result(*result, each.size) for result, each in zip(results, batch, strict=True)]

    on_gpu = engine.is_on_gpu  # there, a second thread stitches while the first one's batch runs
    inputs = in_order(lambda item: engine.prepare(read(item)), items, workers)
    batches = _batches(inputs, _GPU_BATCH_PIXELS if on_gpu else _CPU_BATCH_PIXELS)
    results = in_order(find_all, batches, min(workers, 2) if on_gpu else workers)
    with closing(inputs), closing(results):
        for batch in results:
            yield from batch


def _batches(inputs: Iterable[Input], most_pixels: int) -> Iterator[list[Input]]:
    """Neighbours of one shape, together. Padding others to that shape would change their boxes."""
    batch: list[Input] = []
    try:
        for each in inputs:
            if batch and each.pixels.shape != batch[0].pixels.shape:
                yield batch
                batch = []
            batch.append(each)
            height, width, _ = each.pixels.shape
            is_full = len(batch) >= min(_LARGEST_BATCH, most_pixels // (height * width))
            if is_full or sum(math.prod(one.size) for one in batch) > _ORIGINAL_PIXELS:
                yield batch
                batch = []
    except (Exception, KeyboardInterrupt):  # the images before it are finished first
        if batch:
            yield batch
        raise
    if batch:
        yield batch
