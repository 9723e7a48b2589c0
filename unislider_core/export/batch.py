"""Editing many image files to one value, so that a failure loses one image and an interruption loses none."""

import errno
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from ..canvas.validation import prepare_mask
from ..config.fields import check_value
from ..config.settings import Settings
from ..distances.registry import load_distance
from ..errors import UniSliderError
from ..images.decoding import read_image, verify_image
from ..images.encoding import encode_image
from ..images.formats import HIDDEN_PREFIXES, ImageFormat, check_format_fits, get_suffix, list_image_files
from ..images.geometry import get_image_size
from ..images.mask_files import read_mask
from ..images.source_image import SourceImage
from ..pipeline.editor import Editor
from ..pipeline.identity import compute_tensor_digest
from ..pipeline.renderer import FrameCallback
from ..pipeline.single_edit import EditResult, edit
from ..storage.background_writer import BackgroundWriter
from ..storage.files import check_file_exists, write_bytes_atomic
from ..storage.output_lock import lock_output_directory
from .batch_log import RECORD_FILE_NAME, BatchLog, PhotoEntry
from .batch_paths import MaskLookup, assign_output_names, check_is_not_saved_slider
from .provenance import (
    compute_file_digest,
    remove_directories,
    serialize_provenance,
    serialize_stop,
)

logger = logging.getLogger(__name__)

type ImageCallback = Callable[[int, int], object]  # takes the numbers of processed images and of all images

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class BatchResult:
    """The outcome of `edit_directory`.

    Attributes:
        files: The name of each finished output file, by the name of its source.
        resumed_count: How many of `files` an earlier run had finished.
        failures: The cause of each failure, by the name of the source.
        skipped: The names in the input directory that are not images. Hidden files are not listed.
        notes: Warnings about the edits.
    """

    files: dict[str, str]
    resumed_count: int
    failures: dict[str, str]
    skipped: list[str]
    notes: list[str]

    def summarize(self, location: str) -> str:
        """Return one line with the numbers of saved, resumed and skipped files. `location` names the output."""
        summary = f"Saved {len(self.files)} of {len(self.files) + len(self.failures)} images in {location}"
        if self.resumed_count:
            summary += f" ({self.resumed_count} from an earlier run)"
        if self.skipped:
            names = ", ".join(self.skipped[:5]) + (", ..." if len(self.skipped) > 5 else "")
            summary += f"; skipped {len(self.skipped)} with no image suffix ({names})"
        return summary


def edit_directory(
    editor: Editor,
    input_path: Path | str,
    output_directory: Path | str,
    instruction: str,
    value: float,
    settings: Settings | None = None,
    *,
    mask_path: Path | str | None = None,
    references: Sequence[Tensor] = (),
    image_format: ImageFormat = "png",
    callback: FrameCallback | None = None,
    image_callback: ImageCallback | None = None,
) -> BatchResult:
    """Edit each image of a directory to one value, keeping its name, bit depth, profile and metadata.

    The same call resumes an interrupted batch, and renders no finished image again.

    Args:
        editor: From `load_editor`.
        input_path: A directory of images, or one image. Subdirectories are not read.
        output_directory: A new or empty directory, or that of an earlier call with the same arguments.
        instruction: What to change.
        value: From 0, the source, to 1, the full edit.
        settings: The render settings.
        mask_path: One mask file for all images, or a directory with a mask named after each image.
        references: Further images [3, H, W] that the instruction refers to.
        image_format: "png", "jpeg", "tiff" or "webp".
        callback: Called with each rendered frame.
        image_callback: Called with the number of processed images and the number of all images.

    Returns:
        The saved files, and the cause of each image's failure. A failure stops no other image.

    Raises:
        UniSliderError: An argument is invalid, or `output_directory` is in use or holds something else.
        OSError: The disk is full.
    """
    with open_batch(Path(input_path), Path(output_directory), Path(mask_path) if mask_path else None) as batch:
        return batch.run(
            editor, instruction, value, settings or Settings(), references, image_format, None, callback, image_callback
        )


def make_batch_header(
    editor: Editor,
    instruction: str,
    value: float,
    settings: Settings,
    references: Sequence[Tensor],
    image_format: ImageFormat,
    inputs: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Validate the arguments that all images share, and return their record."""
    check_value(value)
    provenance = serialize_provenance(
        editor.identity, editor.normalize_instruction(instruction), editor.resolve_settings(settings), inputs
    )
    return (
        {"format_version": 2}
        | provenance
        | {"value": value, "format": image_format, "references_digest": compute_tensor_digest(references)}
    )


@contextmanager
def open_batch(input_path: Path, output_directory: Path, mask_path: Path | None) -> Iterator["Batch"]:
    """List and check the inputs and lock the output, which needs no model."""
    check_file_exists(input_path, "Input")
    check_is_not_saved_slider(input_path)
    image_paths = [input_path]
    skipped = []
    if input_path.is_dir():
        image_paths = list_image_files(input_path)
        other_paths = set(input_path.iterdir()) - set(image_paths)
        other_paths = {path for path in other_paths if path.resolve() != output_directory.resolve()}
        skipped = sorted(path.name for path in other_paths if not path.name.startswith(HIDDEN_PREFIXES))
    if not image_paths:
        raise UniSliderError(f"Directory {input_path} holds no images. Subdirectories are not read.")
    image_size = None if input_path.is_dir() else verify_image(input_path)
    shared_mask = None
    if mask_path and not mask_path.is_dir():
        shared_mask = read_mask(mask_path)
        prepare_mask(shared_mask, image_size or get_image_size(shared_mask))
    with lock_output_directory(output_directory, RECORD_FILE_NAME):
        yield Batch(image_paths, skipped, output_directory, mask_path, shared_mask, BatchLog(output_directory))


@dataclass(eq=False)
class Batch:
    image_paths: list[Path]
    skipped: list[str]
    output_directory: Path
    mask_path: Path | None
    shared_mask: Tensor | None
    log: BatchLog
    failures: dict[str, str] = field(default_factory=dict)

    def run(
        self,
        editor: Editor,
        instruction: str,
        value: float,
        settings: Settings,
        references: Sequence[Tensor],
        image_format: ImageFormat,
        inputs: Mapping[str, Any] | None = None,
        callback: FrameCallback | None = None,
        image_callback: ImageCallback | None = None,
    ) -> BatchResult:
        suffix = get_suffix(image_format)
        self.log.start(make_batch_header(editor, instruction, value, settings, references, image_format, inputs))
        finished_entries = self.log.get_finished_entries()
        pending_paths = [path for path in self.image_paths if path.name not in finished_entries]
        if pending_paths and value:  # a distance that cannot be loaded is one error, not one for each image
            load_distance(editor.resolve_settings(settings).distance, editor.backbone.model_manager)
        file_names = assign_output_names(self.image_paths, suffix, finished_entries, self.output_directory)
        masks = MaskLookup(self.mask_path)

        def render_image(path: Path) -> tuple[Callable[[], None], int] | None:
            """Return the task that saves the result, and its size in bytes. The source is freed before it runs."""
            mask_path = masks.find_mask(path)
            digest = compute_file_digest([path, mask_path] if mask_path else [path])
            if entry := finished_entries.get(path.name):
                if entry["source_digest"] != digest:
                    raise UniSliderError(f"The image or its mask changed: delete {entry['file']} to render it again.")
                return None
            source = read_image(path)
            check_format_fits(image_format, *get_image_size(source.samples))
            mask = read_mask(mask_path) if mask_path and self.shared_mask is None else self.shared_mask
            result = edit(
                editor, source, instruction, value, settings, mask=mask, references=references, callback=callback
            )
            image = result.image()
            entry = {"source": path.name, "source_digest": digest, "file": file_names[path]} | _serialize_result(result)
            return partial(self._save_image, image, image_format, entry), image.samples.nbytes

        def process_image(path: Path, writer: BackgroundWriter) -> None:
            """In the loop's own scope, `task` would hold its image while the next one renders."""
            if task := render_image(path):
                writer.submit(*task)

        try:
            with BackgroundWriter() as writer:
                for index, path in enumerate(self.image_paths):
                    if image_callback:
                        image_callback(index, len(self.image_paths))
                    with self._record_failure(path.name):
                        process_image(path, writer)
        finally:
            self.log.save(dict(sorted(self.failures.items())), self.skipped)
        if image_callback:
            image_callback(len(self.image_paths), len(self.image_paths))
        return self._make_result(finished_entries)

    def _save_image(self, image: SourceImage, image_format: ImageFormat, entry: PhotoEntry) -> None:
        with self._record_failure(entry["source"]):
            parts = encode_image(image, image_format)
            self.log.append(entry)
            write_bytes_atomic(self.output_directory / entry["file"], *parts)

    @contextmanager
    def _record_failure(self, source_name: str) -> Iterator[None]:
        """Record any exception as that image's failure. A full disk would fail all the others, so it propagates."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
                raise
            logger.debug("%s failed.", source_name, exc_info=True)
            message = str(error) if isinstance(error, UniSliderError) else f"{type(error).__name__}: {error}"
            directories = [self.image_paths[0].parent, self.output_directory]
            directories += [self.mask_path, self.mask_path.parent] if self.mask_path else []
            self.failures[source_name] = remove_directories(message, directories)

    def _make_result(self, resumed_entries: Mapping[str, PhotoEntry]) -> BatchResult:
        source_names = {path.name for path in self.image_paths} - self.failures.keys()
        entries = {name: entry for name, entry in self.log.get_finished_entries().items() if name in source_names}
        return BatchResult(
            files={name: entry["file"] for name, entry in entries.items()},
            resumed_count=len(entries.keys() & resumed_entries.keys()),
            failures=dict(sorted(self.failures.items())),
            skipped=self.skipped,
            notes=list(dict.fromkeys(note for entry in entries.values() for note in entry["notes"])),
        )


def _serialize_result(result: EditResult) -> dict[str, Any]:
    return serialize_stop(result.stop) | {"renders": result.render_count, "notes": list(result.notes)}
