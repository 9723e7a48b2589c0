"""A terminal progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def show_progress(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that takes a count and a total. The bar is hidden unless stderr is a terminal."""
    with tqdm(unit=unit, disable=None) as bar:

        def update_bar(count: int, total: int) -> None:
            bar.total = total
            bar.update(count - bar.n)

        yield update_bar
        bar.total = bar.n
