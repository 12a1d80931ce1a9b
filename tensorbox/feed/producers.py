"""Making samples in several processes, in the order in which one thread would make them.

Threads would not do: most of a sample's time goes to small NumPy calls, which hold Python's lock.
The processes write the samples into memory that they share with the caller, and their pipes carry
only short messages, because one thread has to take the samples of them all. A process pool such
as loky's costs that thread seven times as much or more, and it could not keep up with eight.
"""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import ExitStack, suppress
from typing import IO, Any, cast

import cv2
import numpy as np

from tensorbox.errors import TensorBoxError
from tensorbox.feed.precomputed import Arrays
from tensorbox.feed.samples import Origin, Sample, Samples

_BLOCK = 16  # samples that are asked for, and handed on, together
_BLOCKS_AHEAD = 3  # for each producer
_IMAGES_TO_DIVIDE = 32  # for each producer; with fewer, equal shares of images are unequal work
_MOST_PER_DEVICE = 8
_SHARED = ("image", "confidences", "boxes")  # the fields of a `Sample` that producers write


def choose_producers(devices: int, cores: int) -> int:
    """How many producers suit a worker with that many GPUs or TPU cores, and that many CPU cores.

    A CPU is far slower to learn from a sample than to make one. An accelerator gets all the cores
    but two, which the loop and the queue need.
    """
    return max(min(cores - 2, _MOST_PER_DEVICE * devices), 1)


def blocks_of_samples(
    samples: Samples, numbers: Iterable[int], producers: int = 1
) -> Generator[Sample, None, None]:
    """Yield `samples[n]` for each of `numbers`, a few at a time, as arrays [samples, ...].

    A block is overwritten once the next is asked for. Close the generator to end the processes.
    With one producer, the calling thread does the work.
    """
    if producers == 1:
        for number in numbers:
            image, confidences, boxes, features = samples[number]
            yield Sample(image[None], confidences[None], boxes[None], _stacked([features]))
        return

    # An image always goes to the same producer, so that only one of them decodes and caches it.
    annotations = samples.dataset.annotations
    place = {annotation: index for index, annotation in enumerate(annotations)}
    by_image = len(annotations) >= _IMAGES_TO_DIVIDE * producers
    with ExitStack() as stack:
        team = [stack.enter_context(_Producer()) for _ in range(producers)]
        ring = _share_ring(samples.for_producer(), team)
        numbers, slots = iter(numbers), itertools.cycle(range(len(ring)))
        asked = deque[tuple[int, list[int], list[_Producer]]]()
        while (block := list(itertools.islice(numbers, _BLOCK))) or asked:
            if block:
                keys = [place[samples.annotation(n)] for n in block] if by_image else block
                slot, makers = next(slots), [team[key % producers] for key in keys]
                for maker in dict.fromkeys(makers):
                    own = {row: n for row, n in enumerate(block) if makers[row] is maker}
                    maker.send((slot, own))
                asked.append((slot, block, makers))
            if not block or len(asked) == len(ring):
                yield _collected(samples, ring, *asked.popleft())


def _collected(
    samples: Samples, ring: np.ndarray, slot: int, numbers: list[int], makers: list["_Producer"]
) -> Sample:
    """Wait until `makers` have filled a slot of `ring`, and add the features to its block."""
    origins: dict[int, Origin] = {}
    for maker in dict.fromkeys(makers):
        origins |= maker.receive()
    images, confidences, boxes = (ring[name][slot, : len(numbers)] for name in _SHARED)
    features = [samples.features(n, images[row], origins[row]) for row, n in enumerate(numbers)]
    return Sample(images, confidences, boxes, _stacked(features))


def _stacked(features: list[Arrays]) -> Arrays:
    return {name: np.stack([each[name] for each in features]) for name in features[0]}


def _share_ring(samples: Samples, team: list["_Producer"]) -> np.ndarray:
    """Hand `samples` to each producer, and return the ring of blocks that they will all fill.

    It is a mapped file, since containers allow little of the other kind of shared memory. The
    file is deleted once everyone has it open, so a run that is killed leaves nothing behind.
    """
    arrays = zip(_SHARED, samples.blank()[:3], strict=True)
    layout = np.dtype([(name, each.dtype, (_BLOCK, *each.shape)) for name, each in arrays])
    slots = _BLOCKS_AHEAD * len(team) + 1
    with tempfile.NamedTemporaryFile(prefix="tensorbox_samples_", buffering=0) as file:
        try:
            np.zeros(slots, layout).tofile(file)  # with holes, a full disk would be a crash later
        except OSError as error:
            raise TensorBoxError(
                f"{tempfile.gettempdir()} has no room for the {slots * layout.itemsize / 2**20:.0f}"
                " MB through which samples pass. Point TMPDIR elsewhere, or lower data.producers."
            ) from error
        for producer in team:
            producer.send((samples, len(team), file.name, layout))
        for producer in team:
            producer.receive()
        return _mapped(file.name, layout)


def _mapped(path: str, layout: np.dtype) -> np.ndarray:
    flags = os.O_RDWR | getattr(os, "O_TEMPORARY", 0)  # Windows opens such a file in no other way
    with os.fdopen(os.open(path, flags), "r+b") as file:
        return np.asarray(np.memmap(file, layout, "r+"))


class _Producer:
    """A process that makes the samples that it is asked for. It ends when its input closes.

    `multiprocessing` would run the user's script again in each one.
    """

    def __enter__(self) -> "_Producer":
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the loop, which needs samples until it stops
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.__exit__(None, None, None)

    def send(self, message: object) -> None:
        with suppress(OSError):  # `receive` reports it
            _write(message, self._requests)

    def receive(self) -> Any:
        try:
            answer = pickle.load(self._answers)
        except (EOFError, pickle.UnpicklingError) as error:
            raise TensorBoxError(
                f"a process that makes samples has ended with status {self._process.wait()}. If "
                "memory ran out, lower data.producers or data.cache_mb."
            ) from error
        if isinstance(answer, TensorBoxError):
            raise answer
        return answer


def _write(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    """Fill the rows of the ring that each request names, and answer with their origins."""
    samples, producers, path, layout = pickle.load(requests)
    samples.share_cache(producers)
    ring = _mapped(path, layout)
    _write("ready", answers)
    while True:
        (slot, numbers), origins = pickle.load(requests), {}
        try:
            for row, number in numbers.items():
                sample, origins[row] = samples.bare(number)
                for name in _SHARED:
                    ring[name][slot, row] = getattr(sample, name)
        except TensorBoxError as error:
            _write(error, answers)
        else:
            _write(origins, answers)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # schedulers send it to every process of a job
    cv2.setNumThreads(1)
    pipe, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(EOFError, BrokenPipeError):  # the caller has gone
        _serve(sys.stdin.buffer, pipe)
