"""A terminal progress bar that advances with each render."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def show_render_progress(max_render_count: int | None = None) -> Iterator[Callable[[object], object]]:
    """Yield a frame callback. The bar is hidden unless stderr is a terminal."""
    with tqdm(total=max_render_count, unit="render", disable=None) as bar:
        yield lambda _: bar.update()
        bar.total = bar.n
