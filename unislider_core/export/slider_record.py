"""`slider.json`: its schema, and the migration of earlier format versions."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..config.fields import describe_validation_error
from ..config.limits import MAX_FRAMES, MAX_INSTRUCTION_LENGTH
from ..config.settings import Settings
from ..errors import UniSliderError
from ..pipeline.identity import EditorIdentity
from ..placement.curve import SOURCE_POSITION

SLIDER_RECORD_FILE_NAME = "slider.json"
FORMAT_VERSION = 3
MAX_RECORD_BYTES = 5_000_000
STATE_TENSORS_FILE = "state/tensors.safetensors"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())


class StopRecord(_Record):
    value: Annotated[float, Field(ge=0, le=1)]
    strength: float
    progress: float
    step: float = 0
    blended: bool
    position: Annotated[float, Field(ge=SOURCE_POSITION, le=1)]
    file: Annotated[str, Field(pattern=r"^frames/[0-9]{3}\.(png|jpg|tif|webp)$")]


class StateRecord(_Record):
    """With the files in `state/`, what a new frame needs."""

    source_file: Literal["state/source.png", "state/source.tif"]
    source_is_tensor: bool  # float32 samples with no bit depth of their own
    min_megapixels: Annotated[float | None, Field(ge=0, le=4)]
    value_by_position: Annotated[list[tuple[float, float]], Field(min_length=2)]
    keyframe_positions: Annotated[list[float], Field(min_length=2, max_length=MAX_FRAMES)]
    digests: dict[str, str] | None  # of the two files, by relative path; None in version 2


class SliderRecord(_Record):
    format_version: int
    instruction: Annotated[str, Field(max_length=2 * MAX_INSTRUCTION_LENGTH)]
    identity: EditorIdentity  # its fields are top-level keys of the file
    inputs: dict[str, Any]
    settings: Settings
    renders: int
    notes: list[str]
    stops: Annotated[list[StopRecord], Field(min_length=2, max_length=MAX_FRAMES)]
    state: StateRecord | None  # None if the slider was first saved in version 1

    @property
    def is_morph(self) -> bool:
        return self.identity.axis == "morph"

    @property
    def has_exact_frames(self) -> bool:
        """A slider of version 1, also one that was saved again, has no model input to render from."""
        return not self.is_morph and self.state is not None and self.state.min_megapixels is not None


def read_slider_record(directory: Path) -> SliderRecord:
    """Read and validate the record of a saved slider, in the current format version."""
    if not (directory / SLIDER_RECORD_FILE_NAME).is_file():
        raise UniSliderError(f"{directory} is not a saved slider: it has no {SLIDER_RECORD_FILE_NAME}.")
    path = resolve_stored_file(directory, SLIDER_RECORD_FILE_NAME)
    if path.stat().st_size > MAX_RECORD_BYTES:
        raise UniSliderError(f"{path} is past the limit of {MAX_RECORD_BYTES // 10**6} MB.")
    try:
        data = json.loads(path.read_bytes())
        if data["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise UniSliderError(
                f"format_version is {data['format_version']!r}, expected at most {FORMAT_VERSION}: update UniSlider."
            )
        if data["format_version"] < FORMAT_VERSION:
            data = _migrate_version_1(data) if data["format_version"] == 1 else _migrate_version_2(data)
        identity = {spec.name: data[spec.name] for spec in fields(EditorIdentity) if spec.name in data}
        record = SliderRecord.model_validate(data | {"identity": identity})
    except ValidationError as error:
        raise UniSliderError(f"Invalid {path}: {describe_validation_error(error)}.") from error
    except KeyError as error:
        raise UniSliderError(f"Invalid {path}: {error} is missing.") from error
    except (UniSliderError, ValueError, TypeError, RecursionError) as error:
        raise UniSliderError(f"Invalid {path}: {error}") from error
    positions = [stop.position for stop in record.stops]
    source_position = 0 if record.is_morph else SOURCE_POSITION
    for sequence in (positions, record.state.keyframe_positions if record.state else positions):
        if (sequence[0], sequence[-1]) != (source_position, 1):
            raise UniSliderError(f"Invalid {path}: the stops must run from the source to the full edit.")
    return record


def resolve_stored_file(directory: Path, relative_path: str) -> Path:
    """Return the path of a file of a saved slider or batch. A symbolic link must not lead out of `directory`."""
    path = directory / relative_path
    if not path.resolve().is_relative_to(directory.resolve()):
        raise UniSliderError(f"{path} is a link to a file outside {directory.name}: replace it with a copy.")
    return path


def _migrate_version_1(data: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had no state, no `auto_mask` and no positions. A cross-fade's position only orders the stops."""
    stops = [
        stop | {"position": SOURCE_POSITION + stop["value"] if stop["blended"] or not index else stop["strength"]}
        for index, stop in enumerate(data["stops"])
    ]
    return data | {"settings": data["settings"] | {"auto_mask": False}, "stops": stops, "state": None}


def _migrate_version_2(data: dict[str, Any]) -> dict[str, Any]:
    """In version 2, every stop was a keyframe."""
    additions = {"keyframe_positions": [stop["position"] for stop in data["stops"]], "digests": None}
    return data | {"state": data["state"] and data["state"] | additions}
