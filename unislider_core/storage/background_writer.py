"""Encoding and writing files while the next image is computed."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

MAX_PENDING_COUNT = (os.cpu_count() or 1) + 1  # one task may be waiting for the disk
MAX_PENDING_BYTES = 400_000_000


class BackgroundWriter:
    """Runs write tasks on threads, and limits the memory that the pending ones hold to `max_pending_bytes`.

    A task's exception is raised by a later `submit` or by `wait`. Pending tasks finish on every exit, so that an
    interrupt loses no finished image.
    """

    def __init__(self, max_pending_bytes: int = MAX_PENDING_BYTES) -> None:
        self._max_pending_bytes = max_pending_bytes
        self._executor = ThreadPoolExecutor(MAX_PENDING_COUNT, "unislider-writer")
        self._pending: deque[tuple[Future[None], int]] = deque()

    def submit(self, task: Callable[[], None], size_bytes: int) -> None:
        """Start `task`, which holds `size_bytes`, and block until the pending tasks are within the limits."""
        self._pending.append((self._executor.submit(task), size_bytes))
        while self._pending and (self._pending[0][0].done() or not self._is_within_limits()):
            self._pending.popleft()[0].result()

    def wait(self) -> None:
        """Block until every submitted task has finished."""
        while self._pending:
            self._pending.popleft()[0].result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._executor.shutdown()
        if error_type is None:
            self.wait()

    def _is_within_limits(self) -> bool:
        sizes = [size for future, size in self._pending if not future.done()]
        return len(sizes) <= MAX_PENDING_COUNT and sum(sizes) <= self._max_pending_bytes
