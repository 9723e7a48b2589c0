"""Dispatch to the placement that the settings name."""

from collections.abc import Sequence

import numpy as np

from ..config.settings import Settings
from ..errors import UniSliderError
from .aimed import place_aimed
from .curve import SOURCE_POSITION, ProgressCurve
from .paper import DENSE_RENDER_COUNT, place_bisect, place_dense
from .path_length import place_equidistant
from .steps import PairDistanceFn

MIN_RENDER_BUDGET = 8  # a short slider has the same curve to learn as a long one


def get_render_budget(settings: Settings) -> int:
    frame_count = settings.frames
    if settings.placement == "dense":
        return DENSE_RENDER_COUNT + frame_count - 2
    if settings.placement == "uniform":
        return frame_count - 1
    if settings.placement == "bisect":
        return settings.budget or frame_count - 1
    if 0 < settings.budget < frame_count - 1:
        raise UniSliderError(
            f"budget must be at least {frame_count - 1} renders for {frame_count} frames, got {settings.budget}."
        )
    return settings.budget or max(frame_count + (2 if settings.resolved_spacing == "steps" else 1), MIN_RENDER_BUDGET)


def place_stops(
    curve: ProgressCurve, compute_distance: PairDistanceFn, settings: Settings, prior_curve: Sequence[float] = ()
) -> list[float]:
    """Return the stops' increasing positions, from the source to the edit."""
    values = np.linspace(0, 1, settings.frames)[1:-1].tolist()
    budget = get_render_budget(settings)
    if not values or settings.placement == "uniform":
        return [SOURCE_POSITION, *values, 1.0]
    if settings.placement == "bisect":
        return place_bisect(curve, budget)
    if settings.placement == "dense":
        return place_dense(curve, settings.frames)
    if settings.resolved_spacing == "steps":
        return place_equidistant(curve, compute_distance, settings.frames, budget)
    return [SOURCE_POSITION, *place_aimed(curve, values, budget, prior_curve), 1.0]
