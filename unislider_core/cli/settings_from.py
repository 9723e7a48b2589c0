"""`render --settings-from`. The directory is untrusted: it selects no code, no download and no outside path."""

from dataclasses import replace
from pathlib import Path

from ..backbones.loading import compute_fingerprint
from ..batch.record import BatchRecord, read_batch_record
from ..config.model_registry import MODELS, get_model_info
from ..config.settings import ModelSettings
from ..errors import UniSliderError
from ..export.slider_record import SLIDER_RECORD_FILE_NAME, SliderRecord, read_slider_record
from ..pipeline.identity import EditorIdentity, compute_tensor_digest
from ..storage.paths import get_models_directory
from .render import RenderCommand

type StoredRecord = BatchRecord | SliderRecord


def read_stored_record(directory: Path) -> StoredRecord:
    if (directory / SLIDER_RECORD_FILE_NAME).is_file():
        return read_slider_record(directory)
    if record := read_batch_record(directory):
        return record
    raise UniSliderError(f"--settings-from {directory} must be the directory of a saved slider or batch.")


def make_stored_defaults(command: RenderCommand, record: StoredRecord) -> RenderCommand:
    """Return the defaults that the flags are parsed over. `resolve_auto` later decides whether to take the distance."""
    _check_inputs_are_repeated(command, record)
    identity = record.identity
    if command.axis == "auto" and (identity.adapter or not command.adapter):
        command = replace(command, axis=identity.axis)
    lora_scale = identity.lora_scale if command.axis == "lora" else None
    settings = replace(record.settings, distance="auto")
    return replace(command, texts=(record.instruction,), settings=settings, lora_scale=lora_scale or 1.0)


def select_model(command: RenderCommand, record: StoredRecord | None) -> ModelSettings:
    """Without `--model`, the recorded one is used only if it is the default, or comes with UniSlider."""
    if command.model.model or not record:
        return command.model.resolve()
    name = record.identity.model
    is_permitted = name == ModelSettings.model or (name in MODELS and Path(MODELS[name].name_or_path).is_dir())
    if not (name and is_permitted and record.inputs.get("model", name) == name):
        raise UniSliderError(f"{command.settings_from} was made with model {name}: pass it, or another, as --model.")
    return command.model.resolve(name)


def matches_stored_edits(command: RenderCommand, record: StoredRecord) -> bool:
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
    info = get_model_info(model.model)
    if (path := Path(info.name_or_path).expanduser()).exists():
        return compute_fingerprint(path, model, get_models_directory()) == identity.model_fingerprint
    return info.name == identity.model


def _check_inputs_are_repeated(command: RenderCommand, record: StoredRecord) -> None:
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
