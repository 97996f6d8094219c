"""Iterators that let decoding, the model and encoding work at the same time."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import TypeVar

T = TypeVar("T")


def ahead(items: Generator[T, None, None], depth: int) -> Generator[T, None, None]:
    """The same items, made in a thread up to `depth` ahead. Closing this closes `items` and ends the thread."""
    worker = ThreadPoolExecutor(max_workers=1)
    pending = deque(worker.submit(next, items, None) for _ in range(depth))
    try:
        while (item := pending.popleft().result()) is not None:
            pending.append(worker.submit(next, items, None))
            yield item
    finally:
        for future in pending:  # `cancel_futures` fails when this runs as the interpreter exits
            future.cancel()
        worker.shutdown()
        items.close()


def forked(items: Iterator[T]) -> tuple[Iterator[T], Iterator[T]]:
    """Like `itertools.tee`, but for two threads, and it lets go of an item as soon as both have had it."""
    lock = Lock()

    def branch(mine: deque[T], other: deque[T]) -> Iterator[T]:
        while True:
            if not mine:
                with lock:
                    if not mine:
                        if (item := next(items, None)) is None:
                            return
                        mine.append(item)
                        other.append(item)
            yield mine.popleft()

    first: deque[T] = deque()
    second: deque[T] = deque()
    return branch(first, second), branch(second, first)
