"""Editing many image files to one value, so that a failure loses one image and an interruption loses none."""

import errno
import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..canvas.validation import prepare_mask
from ..correspondence.matching import load_patch_matcher
from ..distances.registry import load_distance
from ..errors import UniSliderError
from ..export.edit_record import resolve_stored_file
from ..export.provenance import remove_directories, serialize_stop
from ..images.decoding import read_image
from ..images.encoding import write_image
from ..images.formats import SUFFIXES, check_format_fits, get_default_format
from ..images.geometry import get_image_size
from ..images.mask_files import read_mask
from ..images.source_image import SourceImage
from ..pipeline.editor import Editor
from ..pipeline.progress import ProgressCallback
from ..pipeline.renderer import FrameCallback
from ..pipeline.single_edit import EditResult
from ..storage.background_writer import BackgroundWriter
from ..storage.files import remove_partial_files
from ..storage.output_lock import lock_output_directory
from .paths import MaskLookup, OutputNames, list_input_files
from .photo_editor import STATE_DIRECTORY_NAME, PhotoEditor, PhotoFile
from .record import RECORD_FILE_NAME, BatchLog, BatchOutput, PhotoEntry, make_batch_record
from .review_page import REVIEW_PAGE_FILE_NAME, write_review_page

logger = logging.getLogger(__name__)

type DecodedPhoto = tuple[PhotoFile, SourceImage, Tensor | None]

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


@contextmanager
def open_batch(input_path: Path, directory: Path, mask_path: Path | None, output: BatchOutput) -> Iterator["Batch"]:
    """List and check the inputs and lock the output `directory`, which needs no model."""
    image_paths, skipped = list_input_files(input_path, directory)
    image_size = None if input_path.is_dir() else get_image_size(read_image(input_path).samples)
    if mask_path and not mask_path.is_dir():
        mask = read_mask(mask_path)
        prepare_mask(mask, image_size or get_image_size(mask))
        del mask  # this frame lives as long as the batch
    with lock_output_directory(directory, RECORD_FILE_NAME):
        if (state_directory := resolve_stored_file(directory, STATE_DIRECTORY_NAME)).is_dir():
            remove_partial_files(state_directory)
        yield Batch(image_paths, skipped, MaskLookup(mask_path), directory, output, BatchLog(directory))


@dataclass(eq=False)
class Batch:
    """One thread reads the next photo, and others compose and encode earlier ones, while the model runs."""

    image_paths: list[Path]
    skipped: list[str]
    masks: MaskLookup
    directory: Path
    output: BatchOutput
    log: BatchLog
    failures: dict[str, str] = field(default_factory=dict)
    is_aborted: bool = False

    def run(
        self,
        photo_editor: PhotoEditor,
        review_page: bool = False,
        inputs: Mapping[str, Any] | None = None,
        callback: FrameCallback | None = None,
        image_callback: ProgressCallback | None = None,
    ) -> BatchResult:
        self.log.start(make_batch_record(photo_editor, self.output, inputs))
        finished_entries = self.log.get_finished_entries()
        photo_editor = replace(
            photo_editor,
            get_editor=partial(self._load_networks, photo_editor),
            batch_directories=[self.directory, *photo_editor.batch_directories],
        )
        callback = callback and self._abort_on_error()(callback)
        output_names = OutputNames(self.image_paths, self.directory)
        report_progress = image_callback or (lambda *_: None)

        def process_photo(reading: Future[DecodedPhoto | None], writer: BackgroundWriter) -> None:
            """In the loop's own scope, `result` would hold its images while the next photo renders."""
            if decoded_photo := reading.result():
                photo, source, mask = decoded_photo
                image_format = self.output.image_format or get_default_format(source)
                check_format_fits(image_format, self.output.delivery, get_image_size(source.samples))
                result = photo_editor.edit(photo, source, mask, self.output.value, callback=callback)
                name = output_names.assign(photo.path, SUFFIXES[image_format])
                writer.submit(partial(self._save_result, photo_editor, photo, result, name), 2 * source.samples.nbytes)

        try:
            with BackgroundWriter() as writer, ThreadPoolExecutor(1, "unislider-reader") as reader:
                readings = (reader.submit(self._read_photo, path, finished_entries) for path in self.image_paths)
                next_reading = next(readings)
                for index, path in enumerate(self.image_paths):
                    report_progress(index, len(self.image_paths))
                    reading = next_reading
                    next_reading = next(readings, reading)
                    with self._record_failure(path.name):
                        process_photo(reading, writer)
        finally:
            self.failures = dict(sorted(self.failures.items()))  # threads record them in any order
            self.log.save(self.failures, self.skipped)
        result = self._make_result(finished_entries)
        if review_page and result.files:
            parent = self.image_paths[0].parent
            result_paths = {
                parent / source: resolve_stored_file(self.directory, name) for source, name in result.files.items()
            }
            write_review_page(self.directory / REVIEW_PAGE_FILE_NAME, photo_editor.instruction, result_paths)
        report_progress(len(self.image_paths), len(self.image_paths))
        return result

    def _load_networks(self, photo_editor: PhotoEditor) -> Editor:
        """A network that cannot be loaded is one error, not one for each image."""
        with self._abort_on_error():
            editor = photo_editor.get_editor()
            if self.output.value:
                load_distance(photo_editor.settings.distance, editor.backbone.model_manager)
                if editor.axis.is_morph:
                    load_patch_matcher(editor.backbone.model_manager)
        return editor

    def _read_photo(self, path: Path, finished_entries: Mapping[str, PhotoEntry]) -> DecodedPhoto | None:
        """Return None for a finished photo."""
        photo = PhotoFile.create(path, self.masks.find_mask(path))
        if not (entry := finished_entries.get(path.name)):
            return photo, *photo.read(self.output.keep_private_metadata)
        if entry.source_digest != photo.digest:
            raise UniSliderError(f"The image or its mask changed: delete {entry.file} to render it again.")
        return None

    @torch.inference_mode()  # the mode is thread-local, and ComfyUI's tensors need it
    def _save_result(self, photo_editor: PhotoEditor, photo: PhotoFile, result: EditResult, name: str) -> None:
        with self._record_failure(photo.path.name):
            photo_editor.store_edit(self.directory, photo, result)
            entry = PhotoEntry(
                source=photo.path.name,
                source_digest=photo.digest,
                mask=photo.mask_path.name if photo.mask_path else None,
                file=name,
                renders=result.render_count,
                notes=list(result.notes),
                **serialize_stop(result.stop),
            )
            self.log.append(entry)
            write_image(self.directory / name, result.image(), self.output.delivery)

    @contextmanager
    def _abort_on_error(self) -> Iterator[None]:
        """Let an exception that is no photo's failure pass `_record_failure`."""
        try:
            yield
        except Exception:
            self.is_aborted = True
            raise

    @contextmanager
    def _record_failure(self, source_name: str) -> Iterator[None]:
        """Record any exception as that image's failure. A full disk would fail all the others, so it propagates."""
        try:
            yield
        except Exception as error:
            if self.is_aborted or (isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS):
                raise
            logger.debug("%s failed.", source_name, exc_info=True)
            message = str(error) if isinstance(error, UniSliderError) else f"{type(error).__name__}: {error}"
            directories = [self.image_paths[0].parent, self.directory]
            directories += [self.masks.path, self.masks.path.parent] if self.masks.path else []
            self.failures[source_name] = remove_directories(message, directories)

    def _make_result(self, resumed_entries: Mapping[str, PhotoEntry]) -> BatchResult:
        source_names = {path.name for path in self.image_paths} - self.failures.keys()
        entries = {name: entry for name, entry in self.log.get_finished_entries().items() if name in source_names}
        return BatchResult(
            files={name: entry.file for name, entry in entries.items()},
            resumed_count=len(entries.keys() & resumed_entries.keys()),
            failures=self.failures,
            skipped=self.skipped,
            notes=list(dict.fromkeys(warning for entry in entries.values() for warning in entry.notes)),
        )
