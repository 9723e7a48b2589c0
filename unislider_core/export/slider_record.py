"""`slider.json`: its schema, its migration, and what it requires of the editor that renders more frames."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..config.limits import MAX_FRAMES, MAX_INSTRUCTION_LENGTH
from ..config.settings import Settings
from ..errors import UniSliderError
from ..placement.curve import SOURCE_POSITION
from .batch_paths import SLIDER_RECORD_FILE_NAME
from .provenance import FORMAT_VERSION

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
    """With the files in `state/`, what a new render needs."""

    source_file: Literal["state/source.png", "state/source.tif"]
    source_is_tensor: bool  # float32 samples with no bit depth of their own
    min_megapixels: Annotated[float, Field(ge=0, le=4)]
    value_by_position: Annotated[list[tuple[float, float]], Field(min_length=2)]


class SliderRecord(_Record):
    format_version: int
    instruction: Annotated[str, Field(max_length=2 * MAX_INSTRUCTION_LENGTH)]
    model: str
    model_fingerprint: str | None = None
    axis: str
    lora_scale: float | None = None
    adapter: str | None
    adapter_digest: str | None = None
    inputs: dict[str, Any]
    settings: Settings
    renders: int
    notes: list[str]
    stops: Annotated[list[StopRecord], Field(min_length=2, max_length=MAX_FRAMES)]
    state: StateRecord | None  # None if the slider was first saved in version 1

    def check_inputs_are_stored(self) -> None:
        missing = [name for name in ("mask", "references") if self.inputs.get(name)]
        if missing and self.state is None:
            raise UniSliderError(
                f"The slider was saved in format 1, which did not store its {' and '.join(missing)}. "
                f"{self.describe_stops()} For other values, render the slider again."
            )

    def check_model_name(self, name: str) -> None:
        if name != self.model:
            raise UniSliderError(f"The slider was made with model {self.model}, got {name}: pass that model.")

    def check_editor(self, actual: dict[str, Any]) -> None:
        """Raise `UniSliderError` unless `actual`, from `serialize_editor`, is the editor that made the slider."""
        self.check_model_name(actual["model"])
        if self.model_fingerprint and actual["model_fingerprint"] not in (None, self.model_fingerprint):
            raise UniSliderError(
                f"The slider was made with other weights of {self.model}: pass the files that it was made with."
            )
        is_same_adapter = (
            actual["adapter_digest"] == self.adapter_digest if self.state else actual["adapter"] == self.adapter
        )
        if not is_same_adapter:
            suffix = " with other weights" if actual["adapter"] == self.adapter else ""
            raise UniSliderError(
                f"The slider was made with adapter {self.adapter or 'none'}, got {actual['adapter'] or 'none'}{suffix}."
            )
        for name in ("axis", "lora_scale"):
            if actual[name] != getattr(self, name):
                raise UniSliderError(f"The slider was made with {name} {getattr(self, name)}, got {actual[name]}.")

    def describe_stops(self) -> str:
        return f"Its stops are at {', '.join(f'{stop.value:.6g}' for stop in self.stops)}."


def read_slider_record(directory: Path) -> SliderRecord:
    """Read and validate the record of a saved slider, in the current format version."""
    if not (directory / SLIDER_RECORD_FILE_NAME).is_file():
        raise UniSliderError(f"{directory} is not a saved slider: it has no {SLIDER_RECORD_FILE_NAME}.")
    path = resolve_stored_file(directory, SLIDER_RECORD_FILE_NAME)
    if path.stat().st_size > MAX_RECORD_BYTES:
        raise UniSliderError(f"{path} is past the limit of {MAX_RECORD_BYTES // 10**6} MB.")
    try:
        data = json.loads(path.read_bytes())
        if data["format_version"] not in (1, FORMAT_VERSION):
            raise UniSliderError(
                f"format_version is {data['format_version']!r}, expected at most {FORMAT_VERSION}: update UniSlider."
            )
        record = SliderRecord.model_validate(_migrate_version_1(data) if data["format_version"] == 1 else data)
    except ValidationError as error:
        first = error.errors()[0]
        raise UniSliderError(f"Invalid {path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    except KeyError as error:
        raise UniSliderError(f"Invalid {path}: {error} is missing.") from error
    except (UniSliderError, ValueError, TypeError, RecursionError) as error:
        raise UniSliderError(f"Invalid {path}: {error}") from error
    if (record.stops[0].position, record.stops[-1].position) != (SOURCE_POSITION, 1):
        raise UniSliderError(f"Invalid {path}: the stops must run from the source to the full edit.")
    return record


def resolve_stored_file(directory: Path, relative_path: str) -> Path:
    """Return the path of a file of a saved slider. A symbolic link must not lead out of `directory`."""
    path = directory / relative_path
    if not path.resolve().is_relative_to(directory.resolve()):
        raise UniSliderError(f"{path} is a link to a file outside the slider's directory: replace it with a copy.")
    return path


def _migrate_version_1(data: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had no state, no `auto_mask` and no positions. A cross-fade's position only orders the stops."""
    stops = [
        stop | {"position": SOURCE_POSITION + stop["value"] if stop["blended"] or not index else stop["strength"]}
        for index, stop in enumerate(data["stops"])
    ]
    return data | {"settings": data["settings"] | {"auto_mask": False}, "stops": stops, "state": None}
