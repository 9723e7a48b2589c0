"""Placement on curves whose answer is known."""

import math
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unislider_core import Settings
from unislider_core.placement.aimed import place_aimed
from unislider_core.placement.curve import SOURCE_POSITION, ProgressCurve, assign_monotonic
from unislider_core.placement.dispatch import get_render_budget, place_stops


def make_sigmoid(steepness, middle=0.5):
    def sigmoid(strength):
        return 1 / (1 + math.exp(-steepness * (strength - middle)))

    return lambda strength: (sigmoid(strength) - sigmoid(0)) / (sigmoid(1) - sigmoid(0))


def run_placement(progress, prior_curve=(), **options):
    """Below strength 0 the path fades to the source, and 1 - cos grows with the square of a fade."""

    def measure(position):
        return progress(position) if position >= 0 else progress(0) * (1 + position) ** 2

    curve = ProgressCurve(measure)
    positions = place_stops(
        curve,
        lambda a, b: abs(abs(measure(a)) ** 0.5 - abs(measure(b)) ** 0.5),
        Settings(**{"spacing": "progress"} | options),
        prior_curve,
    )
    return positions, [measure(position) for position in positions], curve


def compute_rmse(progress):
    return np.sqrt(np.mean((np.array(progress) - np.linspace(0, 1, len(progress))) ** 2))


def test_aimed_has_lower_rmse_than_bisect():
    curves = [make_sigmoid(steepness, middle) for steepness, middle in product((5, 9, 14), (0.3, 0.5, 0.65))]

    def compute_mean_rmse(**options):
        return np.mean([compute_rmse(run_placement(curve, **options)[1]) for curve in curves])

    bisect = compute_mean_rmse(placement="bisect")
    assert compute_mean_rmse(budget=10) < bisect
    assert compute_mean_rmse(budget=12) < bisect / 2
    assert compute_mean_rmse(budget=15) < 0.01


def test_linear_curve_uses_minimum_renders():
    positions, _, curve = run_placement(lambda strength: strength)
    assert positions[1:] == pytest.approx(np.linspace(0.1, 1, 10), abs=1e-4)
    assert curve.render_count == 10


def test_accurate_prior_saves_renders():
    curve = make_sigmoid(9, 0.7)
    _, progress, guided = run_placement(
        curve, prior_curve=[curve(strength) for strength in np.linspace(0, 1, 41)], budget=20
    )
    assert compute_rmse(progress) < 0.005
    assert guided.render_count < run_placement(curve, budget=20)[2].render_count


@pytest.mark.parametrize("value", [0.45, 0.6])
def test_inaccurate_prior_is_ignored(value):
    curve = ProgressCurve(lambda position: 1 - 0.7 * (1 - position) ** 2 if position >= 0 else 0.3 * (1 + position))
    (position,) = place_aimed(curve, [value], 5, prior_curve=[0.1, 0.12, 0.2, 0.7, 0.9, 1], tolerance=0.01)
    assert curve.evaluate(position) == pytest.approx(value, abs=0.02)


def test_bisect_is_algorithm_1():
    positions, _, curve = run_placement(lambda strength: strength, placement="bisect", budget=8)
    assert positions == pytest.approx([SOURCE_POSITION, *np.arange(1, 9) / 8])
    assert curve.render_count == 8


def test_bisect_omits_near_duplicate_frames():
    positions, _, curve = run_placement(lambda strength: 0.01 * strength + 0.99 * (strength > 0.6), placement="bisect")
    assert len(positions) == 3
    assert curve.render_count == 10


def test_dense_is_near_exact_in_60_renders():
    positions, progress, curve = run_placement(make_sigmoid(9), placement="dense")
    assert compute_rmse(progress) < 1e-4
    assert len({*curve.rendered_points, *positions[1:]}) in (59, 60)  # the middle stop may be one of the 51


@pytest.mark.parametrize("budget", [10, 12])
def test_stops_below_strength_0_are_cross_faded_to_their_value(budget):
    positions, progress, _ = run_placement(lambda strength: 0.25 + 0.75 * strength, budget=budget)
    assert [SOURCE_POSITION < position < 0 for position in positions] == [False, True, True] + [False] * 8
    assert compute_rmse(progress) < (0.02 if budget == 10 else 0.005)


@pytest.mark.parametrize("frames", [3, 4, 5])
def test_short_slider_is_even_on_a_concave_curve(frames):
    fog = [0.14, 0.494, 0.639, 0.719, 0.78, 0.829, 0.87, 0.906, 0.94, 0.971, 1]  # the miniature's, on the cat
    _, progress, _ = run_placement(
        lambda strength: float(np.interp(strength, np.linspace(0, 1, 11), fog)), frames=frames
    )
    assert progress == pytest.approx(np.linspace(0, 1, frames), abs=0.02)


def test_strength_0_is_not_rendered_when_it_equals_the_source():
    assert 0 not in run_placement(make_sigmoid(6))[2].rendered_points


@pytest.mark.parametrize("value", [0.05, 0.3, 0.6, 0.95])
def test_one_value_is_solved_in_five_renders(value):
    curve = ProgressCurve(make_sigmoid(6))
    (position,) = place_aimed(curve, [value], 5, tolerance=0.01)
    assert abs(curve.evaluate(position) - value) < 0.02
    assert curve.render_count <= 5


@given(
    st.lists(st.floats(0, 1.5), min_size=1, max_size=8),
    st.booleans(),
    st.integers(2, 14),
    st.sampled_from(["progress", "steps"]),
)
def test_any_curve_gives_every_frame_in_order_within_the_budget(levels, jumps, frames, spacing):
    def progress(strength):
        index = math.floor(strength * len(levels)) if jumps else strength * len(levels)
        return float(np.interp(index, range(len(levels) + 1), [*levels, 1]))

    positions, _, curve = run_placement(progress, frames=frames, spacing=spacing)
    assert len(positions) == frames
    assert positions[0] == SOURCE_POSITION
    assert positions[-1] == 1
    assert all(first < second for first, second in pairwise(positions))
    assert curve.render_count <= get_render_budget(Settings(frames=frames, spacing=spacing))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=3), st.lists(st.floats(0, 1), min_size=3, max_size=6))
def test_assign_monotonic_matches_brute_force(targets, candidates):
    def compute_cost(indices):
        return sum((value - candidates[index]) ** 2 for value, index in zip(targets, indices, strict=True))

    increasing = [c for c in product(range(len(candidates)), repeat=len(targets)) if all(a < b for a, b in pairwise(c))]
    assert tuple(assign_monotonic(targets, candidates)) in increasing
    assert compute_cost(assign_monotonic(targets, candidates)) == pytest.approx(min(map(compute_cost, increasing)))
