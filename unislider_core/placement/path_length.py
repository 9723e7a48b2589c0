"""Placement by path length: neighbours are equally far apart (Eq. 10), and value is the share of the path.

`compute_distance` must add up along a straight path, so a squared distance is passed as its root.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .curve import SOURCE_POSITION, Points, ProgressCurve, estimate_position, split_widest_interval
from .steps import PairDistanceFn, find_min_cost_path, select_min_cv_subsequence

CANDIDATE_OFFSETS = np.linspace(-1, 1, 25)  # where a stop may go, in steps from its ideal value
RENDER_COSTS = 0.002 * 2.0 ** np.arange(14)  # in squared steps; the lowest whose plan fits the budget is used
MAX_CHORD_SHARE = 0.25  # a longer chord cuts corners, and understates that part of the path
REFINEMENT_RENDER_COUNT = 2  # of a single value's budget, these aim at the value however long a chord is
VALUE_TOLERANCE = 0.01
MIN_STRENGTH_DIFFERENCE = 1e-6
MIN_LENGTH = 1e-9  # keeps values strictly increasing where frames are identical


def place_equidistant(
    curve: ProgressCurve, compute_distance: PairDistanceFn, frame_count: int, budget: int
) -> list[float]:
    """Return `frame_count` positions with near-equal steps, measuring the path again after each render."""
    curve.evaluate(1.0)
    # Each spare render can halve a steep interval once more. What is still steep after that is a jump.
    jump_width = 0.5 ** min(budget - frame_count + 1, 10) / (frame_count - 1)
    for _ in range(budget + frame_count):  # morphs cost no render
        values = _collapse_jumps(compute_path_values(compute_distance, sorted(curve.points)), frame_count, jump_width)
        targets = _plan_new_stops(values, frame_count, budget - curve.render_count)
        if curve.render_count >= budget:
            targets = [target for target in targets if target < values.get(0.0, 0)]
        if not targets:
            break
        farthest_target = max(targets, key=lambda target: min(abs(target - value) for value in values.values()))
        _measure_new_position(curve, values, farthest_target)
    return select_min_cv_subsequence(compute_distance, sorted(curve.points), frame_count)


def solve_path_value(
    curve: ProgressCurve, compute_distance: PairDistanceFn, value: float, budget: int
) -> tuple[float, float]:
    """Return the position nearest to `value` that `budget` renders find, and its measured value."""
    curve.evaluate(1.0)
    for _ in range(budget + 1):
        values = compute_path_values(compute_distance, sorted(curve.points))
        nearest = min(values, key=lambda position: abs(values[position] - value))
        low, high = max(pairwise(values.values()), key=lambda interval: interval[1] - interval[0])
        has_short_chords = high - low <= MAX_CHORD_SHARE or curve.render_count >= budget - REFINEMENT_RENDER_COUNT
        is_solved = abs(values[nearest] - value) <= VALUE_TOLERANCE and has_short_chords
        if value == 1 or is_solved or (curve.render_count >= budget and value >= values.get(0.0, 0)):
            break
        _measure_new_position(curve, values, value if has_short_chords else (low + high) / 2)
    return nearest, values[nearest]


def compute_path_values(compute_distance: PairDistanceFn, positions: Sequence[float]) -> dict[float, float]:
    """Map each of the increasing `positions` to the share of the path through them that lies before it."""
    lengths = np.cumsum([0, *(compute_distance(*pair) + MIN_LENGTH for pair in pairwise(positions))])
    return dict(zip(positions, (lengths / lengths[-1]).tolist(), strict=True))


def interpolate_value(compute_distance: PairDistanceFn, stop_values: Points, position: float) -> float:
    """Return the value of `position`, from its distances to the two stops that enclose it."""
    if position in stop_values:
        return stop_values[position]
    low = max(stop for stop in stop_values if stop < position)
    high = min(stop for stop in stop_values if stop > position)
    share = compute_path_values(compute_distance, [low, position, high])[position]
    return stop_values[low] + share * (stop_values[high] - stop_values[low])


def _measure_new_position(curve: ProgressCurve, values: Points, target: float) -> None:
    position = estimate_position(values, target)
    if any(abs(position - strength) <= MIN_STRENGTH_DIFFERENCE for strength in curve.rendered_points):
        position = split_widest_interval(curve.rendered_points)
    curve.evaluate(position)


def _collapse_jumps(values: Points, frame_count: int, jump_width: float) -> dict[float, float]:
    """Shorten each jump to one step, so that the remaining stops are spread over the rest of the path."""
    lengths = np.diff(list(values.values()))
    is_jump = (np.diff(list(values)) < jump_width) & (lengths > 1 / (frame_count - 1))
    lengths[is_jump] = lengths[~is_jump].sum() / max(1, frame_count - 1 - is_jump.sum())
    return dict(zip(values, [0.0, *(lengths.cumsum() / lengths.sum()).tolist()], strict=True))


def _plan_new_stops(values: Points, frame_count: int, remaining_budget: int) -> list[float]:
    """Return the values still to render in the most even chain of measured and new stops that fits the budget."""
    step = 1 / (frame_count - 1)
    measured = np.array([value for position, value in values.items() if SOURCE_POSITION < position < 1])
    morph_limit = values.get(0.0, 0)
    candidates = [np.zeros(1)]
    for index in range(1, frame_count - 1):
        new = (index + CANDIDATE_OFFSETS) * step
        candidates.append(np.concatenate([measured[abs(measured / step - index) < 3], new[(new > 0) & (new < 1)]]))
    candidates.append(np.ones(1))
    steps = [np.subtract.outer(later, earlier).T / step for earlier, later in pairwise(candidates)]
    unevenness = [np.where(lengths > 0, (lengths - 1) ** 2, np.inf) for lengths in steps]
    needs_render = [~np.isin(layer, measured) & (layer > morph_limit) for layer in candidates[1:]]
    for render_cost in RENDER_COSTS:
        costs = [cost + render_cost * is_new for cost, is_new in zip(unevenness, needs_render, strict=True)]
        chain = [layer[index] for layer, index in zip(candidates, find_min_cost_path(costs), strict=True)]
        targets = [float(value) for value in chain[1:-1] if value not in measured]
        if sum(target > morph_limit for target in targets) <= remaining_budget:
            break
    return targets
