"""Progress for programs. An exception from any callback stops the call, and reaches the caller."""

from collections.abc import Callable
from itertools import count

from torch import Tensor

from .renderer import FrameCallback

type ProgressCallback = Callable[[int, int], object]  # takes the number of finished items, and the total


def count_renders(
    callback: FrameCallback | None, progress_callback: ProgressCallback | None, total: int
) -> FrameCallback | None:
    """Report 0 of `total`, and return a callback that calls `callback` and reports one more."""
    if not progress_callback:
        return callback
    progress_callback(0, total)
    indices = count(1)

    def report_frame(frame: Tensor) -> None:
        if callback:
            callback(frame)
        progress_callback(min(next(indices), total), total)

    return report_frame
