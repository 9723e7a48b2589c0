"""The methods under evaluation. Their frames are raw: none lies below strength 0, and no detail is restored."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from training.data.pairs import Pair
from unislider_core.adapters.serialization import read_adapter
from unislider_core.axes.baselines import FlowSliderAxis
from unislider_core.backbones.base import Backbone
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


@dataclass(frozen=True)
class Method:
    """`AXIS[:PLACEMENT[BUDGET]][=ADAPTER]`, such as `adapter:aimed12=my.safetensors`, or `frames=DIRECTORY`."""

    text: str
    axis: str
    settings: Settings
    path: Path | None

    @classmethod
    def parse(cls, text: str, settings: Settings, adapter: Path | None) -> Self:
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
        settings = replace(settings, detail=False, auto_mask=False, budget=int(match["budget"] or 0), **overrides)
        return cls(text, axis, settings, path)

    @property
    def label(self) -> str:
        """The name in tables, which marks a method that is not the published one."""
        return f"{self.text} (our simplification)" if self.axis == "steering" else self.text

    def list_files(self, pair: Pair) -> list[Path]:
        """Return the adapter or frame files that this method reads for `pair`."""
        if self.axis != "frames":
            return [self.path] if self.path else []
        return list_image_files(directory) if (directory := self._get_frame_directory(pair)).is_dir() else []

    def read_frames(self, pair: Pair) -> list[Tensor]:
        """Return an external method's frames, [1, 3, h, w] each, in the order of the numbers in their names."""
        if len(paths := self.list_files(pair)) < 3:
            raise UniSliderError(f"{self._get_frame_directory(pair)} must contain at least 3 frames, got {len(paths)}.")
        paths.sort(key=lambda path: [float(number) for number in re.findall(r"\d+(?:\.\d+)?", path.stem)])
        return [read_photo(path)[None, :3] for path in paths]

    def make_editor(self, backbone: Backbone) -> Editor:
        if self.axis == "flowslider":  # its axis depends on the case
            return Editor(backbone)
        return Editor(backbone).with_axis(self.axis, read_adapter(self.path) if self.path else None)

    def render_frames(self, editor: Editor, pair: Pair, source_image: Tensor) -> list[Tensor]:
        """Return the frames of `make_editor`'s editor, [1, 3, h, w] each, in order of increasing value."""
        if self.axis == "flowslider":
            if not (captions := get_captions(pair)):
                raise UniSliderError("FlowSlider needs the case's source_caption and target_caption.")
            editor = replace(editor, axis=FlowSliderAxis(*captions, self.settings.seed))
        if editor.axis.is_morph:
            return [stop.frame for stop in make_slider(editor, source_image, pair.instruction, self.settings).stops]
        request = EditRequest.create(editor, source_image, pair.instruction, self.settings, None, ())
        session = start_session(editor, request)
        curve = ProgressCurve(session.metric.compute_progress)
        mean_curve = editor.axis.metadata.mean_curve
        positions = place_stops(curve, session.metric.compute_step_length, request.settings, mean_curve)
        return [session.get_frame(max(0.0, position)).float() for position in positions]

    def _get_frame_directory(self, pair: Pair) -> Path:
        return Path(self.path or "", Path(get_case_id(pair)).name)


def get_captions(pair: Pair) -> tuple[str, str] | None:
    captions = (pair.row.get("source_caption", ""), pair.row.get("target_caption", ""))
    return captions if all(captions) else None


def get_case_id(pair: Pair) -> str:
    return pair.row.get("id") or f"{pair.image_path.stem}-{pair.key[:6]}"
