"""`slider.json`: its schema, and the migration of earlier format versions."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ..config.limits import MAX_FRAMES, MAX_INSTRUCTION_LENGTH
from ..errors import UniSliderError
from ..placement.curve import SOURCE_POSITION
from .edit_record import EditRecord

SLIDER_RECORD_FILE_NAME = "slider.json"
STATE_TENSORS_FILE = "state/tensors.safetensors"


class StopRecord(BaseModel, allow_inf_nan=False):
    value: Annotated[float, Field(ge=0, le=1)]
    strength: float
    progress: float
    step: float = 0
    blended: bool
    position: Annotated[float, Field(ge=SOURCE_POSITION, le=1)]
    file: Annotated[str, Field(pattern=r"^frames/[0-9]{3}\.(png|jpg|tif|webp)$")]


class StateRecord(BaseModel, allow_inf_nan=False):
    """With the files in `state/`, what a new frame needs."""

    source_file: Literal["state/source.png", "state/source.tif"]
    source_is_tensor: bool  # float32 samples with no bit depth of their own
    min_megapixels: Annotated[float | None, Field(ge=0, le=4)]
    value_by_position: Annotated[list[tuple[float, float]], Field(min_length=2)]
    keyframe_positions: Annotated[list[float], Field(min_length=2, max_length=MAX_FRAMES)]
    digests: dict[str, str] | None  # of the two files, by relative path; None in version 2


class SliderRecord(EditRecord):
    instruction: Annotated[str, Field(max_length=2 * MAX_INSTRUCTION_LENGTH)]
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

    @staticmethod
    def _migrate(data: dict[str, Any]) -> dict[str, Any]:
        if data["format_version"] == 1:  # it had no state, `auto_mask` or positions
            for index, stop in enumerate(data["stops"]):  # a cross-fade's position only orders the stops
                stop["position"] = SOURCE_POSITION + stop["value"] if stop["blended"] or not index else stop["strength"]
            return data | {"settings": data["settings"] | {"auto_mask": False}, "state": None}
        if data["format_version"] == 2 and data["state"]:  # every stop was a keyframe
            data["state"] |= {"keyframe_positions": [stop["position"] for stop in data["stops"]], "digests": None}
        return data


def read_slider_record(directory: Path) -> SliderRecord:
    if not (record := SliderRecord.read(directory, SLIDER_RECORD_FILE_NAME, "stops")):
        raise UniSliderError(f"{directory} is not a saved slider: it has no {SLIDER_RECORD_FILE_NAME}.")
    positions = [stop.position for stop in record.stops]
    source_position = 0 if record.is_morph else SOURCE_POSITION
    for sequence in (positions, record.state.keyframe_positions if record.state else positions):
        if (sequence[0], sequence[-1]) != (source_position, 1):
            raise UniSliderError(f"Invalid slider {directory}: the stops must run from the source to the full edit.")
    return record
