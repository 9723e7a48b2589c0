"""The three kinds of output of `unislider render`. Each reads its inputs and locks its output before a model loads."""

from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

from torch import Tensor

from ..batch.paths import MaskLookup, check_is_not_saved_slider
from ..batch.photo_editor import PhotoEditor, PhotoFile, resolve_auto
from ..batch.run import BatchOutput, open_batch
from ..canvas.validation import prepare_mask
from ..config.settings import Settings
from ..errors import UniSliderError
from ..export.slider_directory import open_staging_directory, write_slider
from ..images.encoding import write_image
from ..images.formats import ImageFormat, check_format_fits, get_image_format
from ..images.geometry import get_image_size
from ..images.io import read_photo
from ..images.source_image import SourceImage
from ..model_manager import get_default_model_manager
from ..pipeline.editor import Editor, load_editor
from ..pipeline.model_slider import make_slider
from .progress import show_progress
from .render import RenderCommand
from .settings_from import StoredRecord, matches_stored_edits, select_model


@dataclass(frozen=True)
class RenderJob:
    command: RenderCommand
    record: StoredRecord | None  # that of `--settings-from`

    def run(self) -> None:
        check_is_not_saved_slider(self.command.photo)
        if self.command.value is None:
            self._render_slider()
        elif self.command.writes_single_file:
            image, notes = self._edit_photo(self.command.value)  # frees the source, before the encoder takes memory
            write_image(self.command.out, image, self.command.delivery)
            print(*notes, f"Saved {self.command.out.absolute()}", sep="\n")
        else:
            self._render_batch(self.command.value)

    def _render_slider(self) -> None:
        command = self.command
        with open_staging_directory(command.out) as staging_directory:
            _, source, mask = self._read_photo(command.format or "png")
            references = [read_photo(path) for path in command.references]
            editor, settings = self._load_editor(self.record)
            with show_progress("render") as callback:
                slider = make_slider(
                    editor,
                    source,
                    command.instruction,
                    settings,
                    mask=mask,
                    references=references,
                    progress_callback=callback,
                )
            page_path = write_slider(slider, staging_directory, self._get_inputs(), command.format, command.delivery)
        print(*slider.notes, f"Open {page_path.absolute()}", sep="\n")

    def _edit_photo(self, value: float) -> tuple[SourceImage, tuple[str, ...]]:
        photo, source, mask = self._read_photo(get_image_format(self.command.out))
        photo_editor = self._create_photo_editor(self.record)
        with show_progress("render") as callback:
            result = photo_editor.edit(photo, source, mask, value, progress_callback=callback)
        return result.image(), result.notes

    def _render_batch(self, value: float) -> None:
        command = self.command
        output = BatchOutput(value, command.format, command.delivery, command.keep_private_metadata)
        with open_batch(command.photo, command.out, command.mask, output) as batch:
            photo_editor = self._create_photo_editor(self.record or batch.log.record)
            with show_progress("image") as callback:
                result = batch.run(photo_editor, command.review_page, self._get_inputs(), image_callback=callback)
        print(*result.notes, result.summarize(str(command.out.absolute())), sep="\n")
        if result.failures:
            raise UniSliderError(*(f"{name}: {cause}" for name, cause in result.failures.items()))

    def _read_photo(self, image_format: ImageFormat) -> tuple[PhotoFile, SourceImage, Tensor | None]:
        command = self.command
        photo = PhotoFile.create(command.photo, MaskLookup(command.mask).find_mask(command.photo))
        source, mask = photo.read(command.keep_private_metadata)
        size = get_image_size(source.samples)
        check_format_fits(image_format, *size, command.delivery)
        return photo, source, None if mask is None else prepare_mask(mask, size)

    def _create_photo_editor(self, auto_record: StoredRecord | None) -> PhotoEditor:
        """If `--settings-from` names a batch with these edits, the model loads only for a photo that it lacks."""
        command, record = self.command, self.record
        references = [read_photo(path) for path in command.references]
        directories = [command.settings_from] if command.settings_from else []
        if not (record and matches_stored_edits(command, record)):
            editor, settings = self._load_editor(auto_record)
            photo_editor = PhotoEditor.create(editor, command.instruction, settings, references)
            return replace(photo_editor, batch_directories=directories)

        @cache
        def load_recorded_editor() -> Editor:
            editor, _ = self._load_editor(record)
            if difference := record.identity.describe_difference(editor.identity):
                raise UniSliderError(f"{command.settings_from} was made with {difference}.")
            return editor

        device = get_default_model_manager().device
        return PhotoEditor(
            record.identity, record.instruction, record.settings, references, device, load_recorded_editor, directories
        )

    def _load_editor(self, auto_record: StoredRecord | None) -> tuple[Editor, Settings]:
        command = self.command
        model = select_model(command, self.record)
        editor = load_editor(
            model, command.adapter, command.axis, lora_scale=command.lora_scale, compile=command.compile
        )
        return resolve_auto(editor, command.settings, auto_record)

    def _get_inputs(self) -> dict[str, Any]:
        paths = {name: getattr(self.command, name) for name in ("photo", "mask", "references", "adapter")}
        model = asdict(self.command.model.resolve())
        if self.record and not self.command.model.model:
            model["model"] = self.record.inputs.get("model", self.record.identity.model)
        return paths | model
