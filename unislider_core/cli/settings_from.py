"""`render --settings-from`. The directory is untrusted: it selects no code, no download and no outside path."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import tyro

from ..backbones.loading import compute_fingerprint
from ..batch.photo_editor import PhotoEditor, resolve_auto
from ..batch.record import BatchRecord, read_batch_record
from ..config.model_registry import MODELS, get_model_info
from ..config.settings import ModelSettings
from ..errors import UniSliderError
from ..export.edit_record import EditRecord
from ..export.slider_record import SLIDER_RECORD_FILE_NAME, read_slider_record
from ..images.io import read_photo
from ..model_manager import get_default_model_manager
from ..pipeline.editor import Editor, load_editor
from ..pipeline.identity import EditorIdentity, compute_tensor_digest
from ..storage.paths import get_models_directory
from .commands import RenderCommand
from .error_handling import FLAT_FLAGS


def apply_stored_settings(command: RenderCommand, arguments: list[str]) -> tuple[RenderCommand, EditRecord | None]:
    """Parse `arguments` again, with the record as defaults. `resolve_auto` later decides on its distance."""
    if not (directory := command.settings_from):
        return command, None
    is_slider = (directory / SLIDER_RECORD_FILE_NAME).is_file()
    if not (record := read_slider_record(directory) if is_slider else read_batch_record(directory)):
        raise UniSliderError(f"--settings-from {directory} must be the directory of a saved slider or batch.")
    _check_inputs_are_repeated(command, record)
    identity = record.identity
    if command.axis == "auto" and (identity.adapter or not command.adapter):
        command = replace(command, axis=identity.axis)
    lora_scale = identity.lora_scale if command.axis == "lora" else None
    settings = replace(record.settings, distance="auto")
    defaults = replace(command, texts=(record.instruction,), settings=settings, lora_scale=lora_scale or 1.0)
    return tyro.cli(RenderCommand, default=defaults, args=arguments, config=FLAT_FLAGS), record


def load_command_editor(command: RenderCommand, record: EditRecord | None) -> Editor:
    """Without `--model`, the recorded one is used only if it is the default, or comes with UniSlider."""
    model = command.model.resolve()
    if record and not command.model.model:
        name = record.identity.model
        is_permitted = name == ModelSettings.model or (name in MODELS and Path(MODELS[name].name_or_path).is_dir())
        if not (name and is_permitted and record.inputs.get("model", name) == name):
            raise UniSliderError(
                f"{command.settings_from} was made with model {name}: pass it, or another, as --model."
            )
        model = replace(model, model=name)
    return load_editor(model, command.adapter, command.axis, lora_scale=command.lora_scale, compile=command.compile)


def create_photo_editor(
    command: RenderCommand, record: EditRecord | None, resumed_record: EditRecord | None = None
) -> PhotoEditor:
    """If `--settings-from` names a batch with these edits, the model loads only for a photo that it lacks."""
    references = [read_photo(path) for path in command.references]
    directories = [command.settings_from] if command.settings_from else []
    if not (record and _matches_stored_edits(command, record)):
        editor = load_command_editor(command, record)
        editor, settings = resolve_auto(editor, command.settings, record or resumed_record)
        return PhotoEditor.create(editor, command.instruction, settings, references, directories)

    @cache
    def load_recorded_editor() -> Editor:
        editor, _ = resolve_auto(load_command_editor(command, record), command.settings, record)
        if difference := record.identity.describe_difference(editor.identity):
            raise UniSliderError(f"{command.settings_from} was made with {difference}.")
        return editor

    device = get_default_model_manager().device
    return PhotoEditor(
        record.identity, record.instruction, record.settings, references, device, load_recorded_editor, directories
    )


def _matches_stored_edits(command: RenderCommand, record: EditRecord) -> bool:
    """Return whether `command` asks for the edits that a batch stored. No model is loaded."""
    return (
        isinstance(record, BatchRecord)
        and command.axis == record.identity.axis == "morph"
        and not command.adapter
        and command.instruction == record.instruction
        and command.settings in (record.settings, replace(record.settings, distance="auto"))
        and _matches_model(command, record.identity)
    )


def _matches_model(command: RenderCommand, identity: EditorIdentity) -> bool:
    model = command.model.resolve()
    if model.precision not in ("auto", identity.precision) or model.lightning or model.lightning_steps:
        return False
    if not command.model.model:
        return not (model.text_encoder or model.vae)
    model_info = get_model_info(model.model)
    if (path := Path(model_info.name_or_path).expanduser()).exists():
        return compute_fingerprint(path, model, get_models_directory()) == identity.model_fingerprint
    return model_info.name == identity.model


def _check_inputs_are_repeated(command: RenderCommand, record: EditRecord) -> None:
    """A record cannot name a path. Without its mask or references, the same photo would get another edit."""
    if isinstance(record, BatchRecord):
        has_references = record.references_digest != compute_tensor_digest([])
        masked_names = [entry.source for entry in record.photos if entry.mask or record.inputs.get("mask")]
    else:
        has_references = bool(record.inputs.get("references"))
        masked_names = [str(record.inputs.get("photo"))] if record.inputs.get("mask") else []
    if has_references and not command.references and not command.texts:
        raise UniSliderError(f"{command.settings_from} was made with reference images: pass them as --references.")
    paths = command.photo.iterdir() if command.photo.is_dir() else [command.photo]
    if not command.mask and any(path.name in masked_names for path in paths):
        raise UniSliderError(
            f"{command.settings_from} was made with a mask: pass it as --mask. "
            "To edit the whole photo, pass the instruction without --settings-from."
        )
