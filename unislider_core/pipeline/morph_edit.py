"""One photo's edit on the `morph` axis, from which any value follows with no network."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from ..canvas.canvas import Canvas
from ..correspondence.estimation import Correspondence
from ..morph.path import KeyframePath
from .editor import Editor
from .model_slider import render_morph_path
from .morph_slider import create_morph_metric, measure_morph_values
from .renderer import FrameCallback
from .request import EditRequest
from .slider import Stop, extrapolate_stop, interpolate_position
from .warnings import collect_warnings


@dataclass(frozen=True, eq=False)
class MorphEdit:
    """It holds neither the source nor the mask. All tensors are on the CPU, and at most at the working size."""

    keyframe: Tensor  # the full edit's atlas
    fields: tuple[Tensor, ...]  # each crop's correspondence
    edit_region: Tensor | None
    min_megapixels: float | None  # see `Canvas.create`
    measurements: list[tuple[float, float, float]]  # position, value and progress
    warnings: tuple[str, ...]

    @classmethod
    def render(cls, editor: Editor, request: EditRequest, callback: FrameCallback | None = None) -> Self:
        """Render the full edit, match it with the source, and measure the morph as a slider does."""
        path = render_morph_path(editor, request, callback)
        settings = replace(request.settings, placement="aimed")
        metric = create_morph_metric(path, settings, editor.backbone.model_manager)
        values = measure_morph_values(path, settings, metric)
        return cls(
            path.keyframes[1].contiguous(),
            tuple(match.field.contiguous() for match in path.match_keyframes((0, 1))),
            path.canvas.edit_region,
            path.canvas.min_megapixels,
            [(position, value, metric.compute_progress(position)) for position, value in values.items()],
            collect_warnings(editor, path),
        )

    def get_stop(self, canvas: Canvas, value: float) -> Stop:
        """Return the frame at `value`. `canvas` has the source, mask and settings that the edit was rendered from."""
        matches = tuple(Correspondence(field, is_unrelated=False) for field in self.fields)
        keyframes = (canvas.native_atlas.half(), self.keyframe)
        path = KeyframePath(canvas.with_edit_region(self.edit_region), (0.0, 1.0), keyframes, True, {(0, 1): matches})
        if not 0 < value < 1:
            return extrapolate_stop(path, value)
        positions, values, progress = zip(*self.measurements, strict=True)
        position = interpolate_position(dict(zip(positions, values, strict=True)), value)
        return Stop(value, position, float(np.interp(position, positions, progress)), path)
