"""Placement by progress (Eq. 2): root-finding on the fitted curve, at each stop's value."""

from collections.abc import Sequence

import numpy as np

from .curve import ProgressCurve, assign_monotonic, invert_curve, is_below_zero_strength, split_widest_interval

TOLERANCE = 0.005
MIN_STRENGTH_INTERVAL = 2e-4  # renders this close in strength, with a stop between them, have found a true jump
MAX_PRIOR_DEVIATION = 0.05  # the prior curve is followed while every render is this close to it


def place_aimed(
    curve: ProgressCurve,
    values: Sequence[float],
    budget: int,
    prior_curve: Sequence[float] = (),
    tolerance: float = TOLERANCE,
) -> list[float]:
    """Return a position for each of the increasing `values` between 0 and 1, in at most `budget` renders.

    `prior_curve` is the expected progress at evenly spaced strengths.
    """
    curve.evaluate(1.0)
    unreachable_values: set[float] = set()
    for _ in range(budget + len(values)):
        matched = _match_values_to_strengths(curve, values)
        missing = [value for value in _get_renderable_values(curve, values) if value not in matched]
        errors = {
            value: abs(curve.evaluate(strength) - value)
            for value, strength in matched.items()
            if value not in unreachable_values
        }
        if curve.render_count >= budget or (not missing and max(errors.values(), default=0) <= tolerance):
            break
        value = _select_farthest_target(curve, missing) if missing else max(errors, key=errors.__getitem__)
        strength = _estimate_strength(curve, value, prior_curve)
        if all(abs(strength - known) > MIN_STRENGTH_INTERVAL for known in curve.rendered_points):
            curve.evaluate(strength)
        elif missing:
            curve.evaluate(split_widest_interval(curve.rendered_points))
        else:
            unreachable_values.add(value)
    matched = _match_values_to_strengths(curve, values)
    return [matched[value] if value in matched else curve.solve_morph_position(value) for value in values]


def _get_renderable_values(curve: ProgressCurve, values: Sequence[float]) -> list[float]:
    """Omit the values that lie below the frame of strength 0, which are morphed."""
    floor = curve.points.get(0.0, 0.0)
    return [value for value in values if value >= floor - TOLERANCE]


def _match_values_to_strengths(curve: ProgressCurve, values: Sequence[float]) -> dict[float, float]:
    """Assign renders to `values` in order, each at most once. Strength 1 is a candidate for a single value."""
    stops = _get_renderable_values(curve, values)
    strengths = [strength for strength in curve.rendered_points if strength < 1 or len(values) == 1]
    progress = [curve.evaluate(strength) for strength in strengths]
    if len(strengths) < len(stops):
        return {stops[i]: strength for i, strength in zip(assign_monotonic(progress, stops), strengths, strict=True)}
    return {stop: strengths[i] for stop, i in zip(stops, assign_monotonic(stops, progress), strict=True)}


def _select_farthest_target(curve: ProgressCurve, values: Sequence[float]) -> float:
    """Coarse to fine: the early renders, which miss by most, are spread out and shape the fit."""
    return max(values, key=lambda value: min(abs(value - progress) for progress in curve.points.values()))


def _estimate_strength(curve: ProgressCurve, value: float, prior_curve: Sequence[float]) -> float:
    points = curve.rendered_points
    if 0 not in points and is_below_zero_strength(points, value):
        return 0.0
    strengths = np.linspace(0, 1, len(prior_curve))
    if (
        not prior_curve
        or np.abs(np.interp(list(points), strengths, prior_curve) - list(points.values())).max() > MAX_PRIOR_DEVIATION
    ):
        return invert_curve({0.0: 0.0} | points, value)
    # The fit only has to learn how this edit departs from the prior.
    prior_progress = np.maximum.accumulate(prior_curve) + 0.05 * strengths
    start = min(prior_curve[0], value / 2)
    warped = {
        float(np.interp(strength, strengths, prior_progress)): progress
        for strength, progress in ({0.0: start} | points).items()
    }
    return float(np.interp(invert_curve(warped, value), prior_progress, strengths))
