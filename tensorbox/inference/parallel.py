"""Working on several images at once, while their results stay in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tensorbox.model.onnx.session import work_alone

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """`map(function, items)` on threads, with at most two more items in hand than threads.

    An error, in `function` or in `items`, is raised after the results of the items before it.
    """
    if threads == 1:
        yield from map(function, items)
        return
    pool, source = ThreadPoolExecutor(threads, initializer=work_alone), iter(items)
    pending: deque[Future[Result]] = deque()
    failure = None
    try:
        while True:
            try:
                pending.append(pool.submit(function, next(source)))
            except StopIteration:
                break
            except (Exception, KeyboardInterrupt) as error:
                failure = error
                break
            if len(pending) == threads + 2:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if failure:
            raise failure
    finally:
        pool.shutdown(cancel_futures=True)
