"""A FIFO queue for each phase, kept full by a prefetch thread."""

import threading
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from types import TracebackType
from typing import NamedTuple, Self

from tensorbox.feed.producers import blocks_of_samples
from tensorbox.feed.samples import Sample, Samples
from tensorbox.system.runtime import tf


class Batch(NamedTuple):
    """Images with their grid targets, as a step takes them."""

    images: tf.Tensor  # [batch, height, width, 3] uint8
    confidences: tf.Tensor  # [batch, cells, rnn_len] int32
    boxes: tf.Tensor  # [batch, cells, rnn_len, 4] float32
    features: dict[str, tf.Tensor]  # see `precomputed`


class Feed:
    """Serves the samples with the given numbers, in order. Use it as a context manager.

    With several `producers`, that many processes make the samples, and the thread only queues them.
    """

    def __init__(
        self, samples: Samples, numbers: Iterable[int], capacity: int, producers: int = 1
    ) -> None:
        self._blank = Batch(*samples.blank())
        with tf.device("CPU:0"):
            self._queue = tf.queue.FIFOQueue(capacity, *_layout(self._blank), name=samples.phase)
        self._capacity = capacity
        self._failure: Exception | None = None
        blocks = blocks_of_samples(samples, numbers, producers)
        self._thread = threading.Thread(
            target=self._fill, args=(blocks,), name=f"{samples.phase} feed", daemon=True
        )

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._queue.close(cancel_pending_enqueues=True)  # or a blocked thread would wait for ever
        self._thread.join()

    def take(self, count: int) -> Batch:
        """The next batch. Raises whatever stopped the thread, once the queue has run dry."""
        try:
            return tf.nest.pack_sequence_as(self._blank, self._queue.dequeue_many(count))
        except tf.errors.OutOfRangeError:
            if self._failure is None:
                raise
            raise self._failure from self._failure.__cause__

    @property
    def fill(self) -> float:
        return int(self._queue.size()) / self._capacity

    def _fill(self, blocks: Generator[Sample, None, None]) -> None:
        try:
            with tf.device("CPU:0"), closing(blocks):
                for block in blocks:
                    self._queue.enqueue_many(tf.nest.flatten(block))
        except tf.errors.CancelledError:
            return
        except Exception as error:  # carried to the training loop
            self._failure = error
        with suppress(tf.errors.CancelledError):  # the loop may have closed it meanwhile
            self._queue.close()


def shared_queue(name: str, blank: Sample | Batch, capacity: int) -> tf.queue.QueueBase:
    """In a graph, the queue called `name` on whichever worker runs that graph.

    `blank` shows the shapes and types of one sample.
    """
    dtypes, shapes = _layout(blank)
    with tf.device("CPU:0"):  # `FIFOQueue` itself would make it once, where the graph is traced
        handle = tf.raw_ops.FIFOQueueV2(
            component_types=dtypes, shapes=shapes, capacity=capacity, shared_name=name
        )
    return tf.queue.QueueBase(dtypes, shapes, None, handle)


def _layout(blank: Sample | Batch) -> tuple[list[tf.DType], list[tuple[int, ...]]]:
    arrays = tf.nest.flatten(blank)
    return [tf.as_dtype(array.dtype) for array in arrays], [array.shape for array in arrays]
