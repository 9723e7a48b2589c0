"""Saving a slider as a directory: its frames, figures, page, record and state."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..config.delivery import DeliverySettings
from ..config.limits import MAX_BATCH_BYTES
from ..images.encoding import write_image
from ..images.formats import SUFFIXES, ImageFormat, check_format_fits, get_default_format
from ..pipeline.slider import Slider
from ..storage.background_writer import BackgroundWriter
from ..storage.files import make_partial_path, replace_path
from ..storage.output_lock import lock_output_directory
from .provenance import serialize_inputs, serialize_stop
from .slider_figures import PAGE_FILE_NAME, write_figures_and_page
from .slider_record import SLIDER_RECORD_FILE_NAME, SliderRecord, StopRecord
from .slider_state import write_state


def save_slider(
    slider: Slider,
    directory: Path | str,
    inputs: Mapping[str, Any] | None = None,
    *,
    image_format: ImageFormat | None = None,
    delivery: DeliverySettings | None = None,
) -> Path:
    """Save each stop at full size, a page with a draggable slider, and what `load_slider` needs.

    Args:
        slider: From `make_slider`, `make_morph_slider` or `load_slider`.
        directory: A new or empty directory.
        inputs: The files that the slider was made from, by any label. Only their names are recorded.
        image_format: The frames' format: "png", "jpeg", "tiff" or "webp". By default png, or tiff for a
            floating-point file.
        delivery: The frames' size, quality and colour space. `state/` still holds the source at full size.

    Returns:
        The path of the page, `index.html`.

    Raises:
        UniSliderError: `directory` is not empty or is in use, or the image is too large for `image_format`.
        OSError: A file cannot be written. `directory` is then left as it was.
    """
    with open_staging_directory(Path(directory)) as staging_directory:
        write_slider(slider, staging_directory, inputs, image_format, delivery)
    return Path(directory, PAGE_FILE_NAME)


@contextmanager
def open_staging_directory(directory: Path) -> Iterator[Path]:
    """Lock `directory`, which must be new or empty, and yield a hidden one whose files move there on success."""
    with lock_output_directory(directory):
        staging_directory = make_partial_path(directory)
        try:
            staging_directory.mkdir()
            yield staging_directory
            for path in sorted(staging_directory.iterdir(), key=lambda path: path.name == SLIDER_RECORD_FILE_NAME):
                replace_path(path, directory / path.name)  # the record is last: it marks a complete slider
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def write_slider(
    slider: Slider,
    staging_directory: Path,
    inputs: Mapping[str, Any] | None,
    image_format: ImageFormat | None,
    delivery: DeliverySettings | None,
) -> None:
    image_format = image_format or get_default_format(slider.path.canvas.source)
    check_format_fits(image_format, delivery, slider.path.canvas.size)
    stops: list[dict[str, Any]] = [
        serialize_stop(stop) | {"position": stop.position, "file": f"frames/{index:03}{SUFFIXES[image_format]}"}
        for index, stop in enumerate(slider.stops)
    ]
    with BackgroundWriter(MAX_BATCH_BYTES) as writer:
        for stop, entry in zip(slider.stops, stops, strict=True):
            task = partial(write_image, staging_directory / entry["file"], stop.compose_image(), delivery)
            writer.submit(task, slider.path.canvas.source.samples.nbytes)
            del task  # its image would stay in memory while the next one is composed
        write_figures_and_page(slider, staging_directory, stops)
    source_path = staging_directory / stops[0]["file"] if delivery in (None, DeliverySettings()) else None
    record = SliderRecord(
        instruction=slider.request.instruction,
        identity=slider.identity,
        inputs=serialize_inputs(inputs or slider.inputs),
        settings=slider.request.settings,
        renders=slider.render_count,
        notes=list(slider.notes),
        stops=[StopRecord(**entry) for entry in stops],
        state=write_state(slider, staging_directory, source_path),
    )
    record.write(staging_directory / SLIDER_RECORD_FILE_NAME)
