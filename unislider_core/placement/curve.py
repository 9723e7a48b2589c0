"""Progress against position, known only where it was measured.

A position from 0 to 1 is a strength. Below 0 the path continues to the source, at -1, as a morph with the
frame of strength 0. Those cost no render.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import scipy

type ProgressFn = Callable[[float], float]  # position -> progress
type Points = Mapping[float, float]

SOURCE_POSITION = -1.0


class ProgressCurve:
    """Measures progress on demand, caches it in `points`, and counts the renders."""

    def __init__(self, measure: ProgressFn) -> None:
        self._measure = measure
        self.points = {SOURCE_POSITION: 0.0}
        self.render_count = 0

    def evaluate(self, position: float) -> float:
        if position not in self.points:
            self.points[position] = self._measure(position)
            self.render_count += position >= 0
        return self.points[position]

    @property
    def rendered_points(self) -> dict[float, float]:
        return {position: progress for position, progress in sorted(self.points.items()) if position >= 0}

    def solve_morph_position(self, value: float) -> float:
        """Return the morph whose progress is `value`, which must lie below that of strength 0."""

        def compute_error(position: float, curve: ProgressCurve) -> float:
            return curve.evaluate(position) ** 0.5 - value**0.5

        # brentq leaves its function in a reference cycle, so `self`, which holds the renders, is an argument.
        return float(scipy.optimize.brentq(compute_error, SOURCE_POSITION, 0, args=(self,), xtol=5e-3))


def invert_curve(points: Points, value: float, within: Sequence[float] = ()) -> float:
    """Return where the PCHIP fit of `points` first rises through `value`, or the nearest point if it never does."""
    positions = sorted(points)
    fit = scipy.interpolate.PchipInterpolator(positions, [points[position] for position in positions])
    for low, high in pairwise(within or positions):
        if fit(low) <= value <= fit(high):
            return float(scipy.optimize.brentq(lambda position: float(fit(position)) - value, low, high, xtol=1e-7))
    return min(positions, key=lambda position: abs(points[position] - value))


def estimate_position(values: Points, value: float) -> float:
    """Return the position to measure next in search of `value`, given the `values` measured so far."""
    rendered = {position: measured for position, measured in sorted(values.items()) if position >= 0}
    if value < rendered.get(0.0, 0):
        return invert_curve({position: measured for position, measured in values.items() if position <= 0}, value)
    if 0 not in rendered and is_below_zero_strength(rendered, value):
        return 0.0
    return invert_curve({0.0: 0.0} | rendered, value)


def refine_position(
    values: dict[float, float], measure: ProgressFn, value: float, tolerance: float, max_attempts: int
) -> list[float]:
    """Measure positions into `values` until one is within `tolerance` of `value`. Return them, best first."""
    attempts = []
    for _ in range(max_attempts):
        attempts.append(position := estimate_position(values, value))
        values[position] = measure(position)
        if abs(values[position] - value) <= tolerance:
            break
    return sorted(attempts, key=lambda position: abs(values[position] - value))


def is_below_zero_strength(points: Points, value: float) -> bool:
    """Return whether the line through the two lowest renders meets strength 0 above `value`."""
    if len(points) < 3 or min(points.values()) <= value:
        return False
    (first, low), (second, high) = list(points.items())[:2]
    return low - first * (high - low) / (second - first) > value


def split_widest_interval(rendered: Points) -> float:
    low, high = max(pairwise([0.0, *rendered]), key=lambda interval: interval[1] - interval[0])
    return (low + high) / 2


def assign_monotonic(targets: Sequence[float], candidates: Sequence[float]) -> list[int]:
    """Return one index into `candidates` for each of `targets`: increasing, with the least squared error."""
    errors = np.subtract.outer(targets, candidates) ** 2
    for row in range(1, len(targets)):
        errors[row] += np.concatenate([[np.inf], np.minimum.accumulate(errors[row - 1])[:-1]])
    indices = [len(candidates)]
    for totals in errors[::-1]:
        indices.append(int(totals[: indices[-1]].argmin()))
    return indices[:0:-1]
