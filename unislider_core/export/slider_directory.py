"""Saving a slider as a directory: its frames, figures, page, record and state."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..canvas.canvas import Canvas
from ..config.limits import MAX_BATCH_BYTES
from ..images.encoding import write_image
from ..images.formats import ImageFormat, check_format_fits, get_suffix
from ..pipeline.slider import Slider, Stop
from ..placement.curve import SOURCE_POSITION
from ..storage.background_writer import BackgroundWriter
from ..storage.files import make_partial_path, replace_path, write_json
from ..storage.output_lock import lock_output_directory
from .batch_paths import SLIDER_RECORD_FILE_NAME
from .provenance import serialize_editor, serialize_provenance, serialize_stop
from .slider_figures import PAGE_FILE_NAME, write_figures_and_page
from .slider_state import write_state
from .stored_slider import StoredSlider

type _FrameKey = tuple[float, Canvas | None]


def save_slider(
    slider: Slider,
    directory: Path | str,
    inputs: Mapping[str, Any] | None = None,
    *,
    image_format: ImageFormat = "png",
) -> Path:
    """Save each stop at full size, a page with a draggable slider, and what `load_slider` needs.

    Args:
        slider: From `make_slider` or `load_slider`.
        directory: A new or empty directory.
        inputs: The files that the slider was made from, by any label. Only their names are recorded.
        image_format: The frames' format: "png", "jpeg", "tiff" or "webp".

    Returns:
        The path of the page, `index.html`.

    Raises:
        UniSliderError: `directory` is not empty or is in use, or the image is too large for `image_format`.
        OSError: A file cannot be written. `directory` is then left as it was.
    """
    with open_slider_writer(Path(directory), image_format) as writer:
        return writer.write_slider(slider, inputs)


@contextmanager
def open_slider_writer(directory: Path, image_format: ImageFormat) -> Iterator["SliderWriter"]:
    """Lock `directory`, which must be new or empty. On exit, whatever was not finished is removed."""
    with lock_output_directory(directory):
        staging_directory = make_partial_path(directory)
        try:
            staging_directory.mkdir()
            with BackgroundWriter(MAX_BATCH_BYTES) as background_writer:
                yield SliderWriter(staging_directory, image_format, background_writer)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


class SliderWriter:
    """Writes one slider into `staging_directory`, and then moves it to the parent of that directory."""

    def __init__(self, staging_directory: Path, image_format: ImageFormat, background_writer: BackgroundWriter) -> None:
        self._staging_directory = staging_directory
        self._candidates_directory = staging_directory / "candidates"
        self._image_format = image_format
        self._suffix = get_suffix(image_format)
        self._background_writer = background_writer
        self._candidate_paths: dict[_FrameKey, Path] = {}

    def write_candidate(self, stop: Stop, canvas: Canvas) -> None:
        """Start to write a frame that placement may select, unless the caller would have to wait for other files."""
        if self._background_writer.has_capacity(canvas.source.samples.nbytes):
            path = make_partial_path(self._candidates_directory).with_suffix(self._suffix)
            self._candidate_paths[_get_frame_key(stop, canvas)] = path
            self._submit_frame(stop, canvas, path)

    def write_slider(self, slider: Slider, inputs: Mapping[str, Any] | None) -> Path:
        """Write the files of `save_slider`, and return the page's path. None gets its final name until all exist."""
        check_format_fits(self._image_format, *slider.request.canvas.size)
        staging_directory = self._staging_directory
        stops: list[dict[str, Any]] = [
            serialize_stop(stop) | {"position": stop.position, "file": f"frames/{index:03}{self._suffix}"}
            for index, stop in enumerate(slider.stops)
        ]
        frame_paths = [staging_directory / stop["file"] for stop in stops]
        renames = self._submit_missing_frames(slider, frame_paths)
        write_figures_and_page(slider, staging_directory, stops)
        self._background_writer.wait()
        frame_paths[0].parent.mkdir(exist_ok=True)
        for candidate_path, frame_path in renames.items():
            replace_path(candidate_path, frame_path)
        state = write_state(slider, staging_directory, frame_paths[0]).model_dump() if slider.shared_latents else None
        record = _serialize_origin(slider, inputs)
        record |= {"renders": slider.render_count, "notes": slider.notes, "stops": stops, "state": state}
        write_json(staging_directory / SLIDER_RECORD_FILE_NAME, record)
        finished_paths = set(staging_directory.iterdir()) - {self._candidates_directory}
        for path in sorted(finished_paths, key=lambda path: path.name == SLIDER_RECORD_FILE_NAME):
            replace_path(path, staging_directory.parent / path.name)
        return staging_directory.parent / PAGE_FILE_NAME

    def _submit_missing_frames(self, slider: Slider, frame_paths: list[Path]) -> dict[Path, Path]:
        """Start to write each stop that was no candidate. Return the others' frame paths, by candidate path."""
        canvas = slider.request.canvas
        renames = {}
        for stop, frame_path in zip(slider.stops, frame_paths, strict=True):
            if candidate_path := self._candidate_paths.pop(_get_frame_key(stop, canvas), None):
                renames[candidate_path] = frame_path
            else:
                self._submit_frame(stop, canvas, frame_path)
        return renames

    def _submit_frame(self, stop: Stop, canvas: Canvas, path: Path) -> None:
        image = stop.compose_image(canvas)
        self._background_writer.submit(partial(write_image, path, image), image.samples.nbytes)


def _get_frame_key(stop: Stop, canvas: Canvas) -> _FrameKey:
    """When `auto_mask` grows the edit region, the canvas is a new one, and every frame but the source changes."""
    return stop.position, None if stop.position == SOURCE_POSITION else canvas


def _serialize_origin(slider: Slider, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
    request = slider.request
    stored_record = slider.record if isinstance(slider, StoredSlider) else None
    inputs = stored_record.inputs if stored_record else inputs
    record = serialize_provenance(request.editor, request.instruction, request.settings, inputs)
    if stored_record:  # it may have been loaded without its editor
        record |= stored_record.model_dump(include=set(serialize_editor(request.editor)))
    return record
