"""The methods under evaluation. Their frames are raw: none lies below strength 0, and no detail is restored."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from training.data.pairs import Pair
from unislider_core.adapters.serialization import read_adapter
from unislider_core.axes.baselines import FlowSliderAxis
from unislider_core.config.choices import AXIS_CLASSES
from unislider_core.config.settings import Settings
from unislider_core.distances.registry import add_colour
from unislider_core.errors import UniSliderError
from unislider_core.images.formats import list_image_files
from unislider_core.images.io import read_photo
from unislider_core.pipeline.editor import Editor
from unislider_core.pipeline.model_slider import make_slider, start_session
from unislider_core.pipeline.request import EditRequest
from unislider_core.placement.curve import ProgressCurve
from unislider_core.placement.dispatch import place_stops

AXES = ("flowslider", *(name for name in AXIS_CLASSES if name != "lora"))
METHOD_PATTERN = re.compile(r"(?P<axis>\w+)(?::(?P<placement>[a-z]+)(?P<budget>\d*))?(?:=(?P<path>.+))?")


class Method(Protocol):
    def get_frames(self, pair: Pair, source_image: Tensor) -> list[Tensor]:
        """Return [1, 3, h, w] frames in order of increasing value."""


@dataclass(frozen=True)
class MethodSpec:
    """`AXIS[:PLACEMENT[BUDGET]][=ADAPTER]`, such as `adapter:aimed12=my.safetensors`, or `frames=DIRECTORY`."""

    text: str
    axis: str
    settings: Settings
    path: Path | None

    @classmethod
    def parse(cls, text: str, settings: Settings, adapter: Path | None) -> "MethodSpec":
        match = METHOD_PATTERN.fullmatch(text)
        if not match or match["axis"] not in (*AXES, "frames"):
            raise UniSliderError(
                f"methods must start with one of {', '.join(AXES)}, or be frames=DIRECTORY, got {text!r}."
            )
        axis = match["axis"]
        placement = match["placement"] or "uniform"
        path = Path(match["path"]) if match["path"] else adapter if axis == "adapter" else None
        if (path and not path.exists()) or (not path and axis in ("slideredit", "frames")):
            raise UniSliderError(f"Method {text} needs an existing file or directory after =, got {path or 'none'}.")
        overrides: dict[str, Any] = {"spacing": "progress", "placement": placement}
        if placement == "steps":
            overrides = {"spacing": "steps", "placement": "aimed", "distance": add_colour(settings.distance)}
        return cls(
            text,
            axis,
            replace(settings, detail=False, auto_mask=False, budget=int(match["budget"] or 0), **overrides),
            path,
        )

    def list_files(self, pair: Pair) -> list[Path]:
        """Return the adapter or frame files that this method reads for `pair`."""
        if not self.path:
            return []
        return [self.path] if self.path.is_file() else sorted((self.path / Path(get_case_id(pair)).name).glob("*"))

    def create_method(self, editor: Editor | None) -> Method:
        if self.axis == "frames" or editor is None:
            return PrecomputedMethod(self.path or Path())
        if self.axis != "flowslider":
            editor = editor.with_axis(self.axis, read_adapter(self.path) if self.path else None)
        return RenderedMethod(editor, self.settings, self.axis == "flowslider")


@dataclass(frozen=True)
class RenderedMethod:
    editor: Editor
    settings: Settings
    is_flowslider: bool

    @torch.no_grad()
    def get_frames(self, pair: Pair, source_image: Tensor) -> list[Tensor]:
        editor = self.editor
        if self.is_flowslider:
            if not (pair.row.get("source_caption") and pair.row.get("target_caption")):
                raise UniSliderError("FlowSlider needs the case's source_caption and target_caption.")
            editor = replace(
                editor, axis=FlowSliderAxis(pair.row["source_caption"], pair.row["target_caption"], self.settings.seed)
            )
        if editor.axis.is_morph:
            return [stop.frame for stop in make_slider(editor, source_image, pair.instruction, self.settings).stops]
        request = EditRequest.create(editor, source_image, pair.instruction, self.settings, None, ())
        session = start_session(editor, request)
        positions = place_stops(
            ProgressCurve(session.metric.compute_progress),
            session.metric.compute_step_length,
            request.settings,
            editor.axis.metadata.mean_curve,
        )
        return [session.get_frame(max(0.0, position)).float() for position in positions]


@dataclass(frozen=True)
class PrecomputedMethod:
    """An external method's frames: a subdirectory for each case id, with numbered image files."""

    directory: Path

    def get_frames(self, pair: Pair, source_image: Tensor) -> list[Tensor]:
        case_directory = self.directory / Path(get_case_id(pair)).name
        paths = list_image_files(case_directory) if case_directory.is_dir() else []
        if len(paths) < 3:
            raise UniSliderError(f"{case_directory} must contain at least 3 frames, got {len(paths)}.")
        sorted_paths = sorted(
            paths, key=lambda path: [float(number) for number in re.findall(r"\d+(?:\.\d+)?", path.stem)]
        )
        return [read_photo(path)[None, :3] for path in sorted_paths]


def get_method_label(text: str) -> str:
    """Return the name of the method `text` in tables, which marks one that is not the published method."""
    return f"{text} (our simplification)" if text.partition(":")[0] == "steering" else text


def get_case_id(pair: Pair) -> str:
    return pair.row.get("id") or f"{pair.image_path.stem}-{pair.key[:6]}"
