"""One edit applied to image files, from a batch's stored edits where there are any."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ..canvas.canvas import Canvas
from ..canvas.validation import ImageInput, prepare_image
from ..config.settings import Settings
from ..export.edit_record import EditRecord, resolve_stored_file
from ..export.provenance import compute_file_digest
from ..images.decoding import read_image
from ..images.mask_files import read_mask
from ..images.source_image import SourceImage
from ..pipeline.editor import Editor
from ..pipeline.exact import check_distance_is_permitted
from ..pipeline.identity import DIGEST_LENGTH, EditorIdentity, compute_tensor_digest
from ..pipeline.request import EditRequest
from ..pipeline.single_edit import EditResult, edit, pick_morph_edit
from .stored_edit import read_stored_edit, write_stored_edit

STATE_DIRECTORY_NAME = "state"


@dataclass(frozen=True, eq=False)
class PhotoFile:
    path: Path
    mask_path: Path | None
    secret: str  # the digest of both files. Records hold only its start, so it can encrypt the stored edit.

    @classmethod
    def create(cls, path: Path, mask_path: Path | None) -> Self:
        return cls(path, mask_path, compute_file_digest([path, mask_path] if mask_path else [path], None))

    @property
    def digest(self) -> str:
        return self.secret[:DIGEST_LENGTH]

    def read(self, keep_private_metadata: bool) -> tuple[SourceImage, Tensor | None]:
        source = read_image(self.path, keep_private_metadata=keep_private_metadata)
        return source, read_mask(self.mask_path) if self.mask_path else None


@dataclass(frozen=True, eq=False)
class PhotoEditor:
    """`get_editor` is called only for a photo that has no stored edit in one of `batch_directories`."""

    identity: EditorIdentity
    instruction: str  # as the model reads it
    settings: Settings  # with every `auto` resolved
    references: Sequence[Tensor] = field(repr=False)
    device: torch.device
    get_editor: Callable[[], Editor]
    batch_directories: Sequence[Path] = ()

    @classmethod
    def create(
        cls,
        editor: Editor,
        instruction: str,
        settings: Settings,
        references: Sequence[ImageInput],
        batch_directories: Sequence[Path] = (),
    ) -> Self:
        return cls(
            editor.identity,
            editor.normalize_instruction(instruction),
            editor.resolve_settings(settings),
            [prepare_image(reference, f"references[{index}]") for index, reference in enumerate(references)],
            editor.backbone.model_manager.device,
            lambda: editor,
            batch_directories,
        )

    @cached_property
    def references_digest(self) -> str:
        return compute_tensor_digest(self.references)

    def edit(
        self, photo: PhotoFile, source: SourceImage, mask: Tensor | None, value: float, **callbacks: Any
    ) -> EditResult:
        """`source` and `mask` are the contents of `photo`, and `callbacks` those of `edit`."""
        for directory in self.batch_directories:
            if morph_edit := read_stored_edit(self._get_edit_path(directory, photo), photo.secret):
                canvas = Canvas.create(source, mask, self.settings, morph_edit.min_megapixels, self.device)
                return pick_morph_edit(morph_edit, EditRequest(canvas, self.instruction, (), self.settings), value)
        editor = self.get_editor()
        return edit(
            editor, source, self.instruction, value, self.settings, mask=mask, references=self.references, **callbacks
        )

    def store_edit(self, directory: Path, photo: PhotoFile, result: EditResult) -> None:
        if result.morph_edit:
            write_stored_edit(self._get_edit_path(directory, photo), photo.secret, result.morph_edit)

    def _get_edit_path(self, directory: Path, photo: PhotoFile) -> Path:
        """The name is a digest of all that determines the edit, so no record has to be compared."""
        inputs = (self.identity, self.instruction, self.settings, self.references_digest, photo.digest)
        name = hashlib.sha256(ascii(inputs).encode()).hexdigest()[:DIGEST_LENGTH]
        return resolve_stored_file(directory, f"{STATE_DIRECTORY_NAME}/{name}.bin")


def resolve_auto(editor: Editor, settings: Settings, record: EditRecord | None) -> tuple[Editor, Settings]:
    """Give an `auto` axis and distance the values of `record`. In version 2, `auto` with no adapter was `velocity`."""
    if record and editor.axis.raw_axis.name == record.identity.axis:
        editor = replace(editor, axis=editor.axis.raw_axis)
    if record and editor.axis.name == record.identity.axis and settings.distance == "auto":
        check_distance_is_permitted(record.settings.distance, None, editor)
        settings = replace(settings, distance=record.settings.distance)
    return editor, settings
