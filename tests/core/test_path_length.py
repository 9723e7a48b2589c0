"""Placement by path length, on paths whose answer is known."""

import math

import numpy as np
import pytest

from unislider_core.placement.curve import SOURCE_POSITION, ProgressCurve
from unislider_core.placement.path_length import interpolate_value, place_equidistant, solve_path_value


def make_sigmoid(steepness, midpoint):
    def evaluate(strength):
        return 1 / (1 + math.exp(-steepness * (strength - midpoint)))

    return lambda strength: (evaluate(strength) - evaluate(0)) / (evaluate(1) - evaluate(0))


def make_arc(get_share, angle=2.5):
    """Return a path's share by position, and the chord distance when that path is bent into a circular arc."""

    def get_share_at(position):
        return get_share(position) if position >= 0 else get_share(0) * (1 + position)

    return get_share_at, lambda first, second: 2 * math.sin(angle * abs(get_share_at(first) - get_share_at(second)) / 2)


def run_placement(get_share, budget=13):
    get_share_at, get_chord = make_arc(get_share)
    curve = ProgressCurve(lambda position: get_chord(SOURCE_POSITION, position))
    positions = place_equidistant(curve, get_chord, 11, budget)
    return positions, np.diff([get_share_at(position) for position in positions]), curve.render_count


@pytest.mark.parametrize("steepness", [5, 14, 40])
@pytest.mark.parametrize("midpoint", [0.15, 0.37, 0.7])
def test_steps_on_a_curved_path_are_even_in_13_renders(steepness, midpoint):
    _, steps, render_count = run_placement(make_sigmoid(steepness, midpoint))
    assert steps.std() / steps.mean() < 0.3
    assert steps.max() < 0.16
    assert render_count <= 13


def test_larger_budget_converges():
    assert run_placement(make_sigmoid(14, 0.37), budget=30)[1] == pytest.approx([0.1] * 10, abs=0.008)


def test_jump_takes_one_step_and_leaves_no_duplicate_frames():
    steps = np.sort(run_placement(lambda strength: 0.6 * strength + 0.4 * (strength > 0.47))[1])
    assert steps[0] > 0.03
    assert steps[-2] < 0.13


def test_only_stops_before_strength_0_are_cross_faded():
    positions, steps, _ = run_placement(lambda strength: 0.25 + 0.75 * strength)
    assert [SOURCE_POSITION < position < 0 for position in positions] == [False, True, True] + [False] * 8
    assert steps.max() < 0.125


@pytest.mark.parametrize("value", [0.05, 0.2, 0.6, 0.8])
@pytest.mark.parametrize("get_share", [make_sigmoid(9, 0.3), lambda strength: 0.25 + 0.75 * strength])
def test_single_value_is_a_share_of_the_path_length(get_share, value):
    get_share_at, get_chord = make_arc(get_share)
    curve = ProgressCurve(lambda position: get_chord(SOURCE_POSITION, position))
    position, _ = solve_path_value(curve, get_chord, value, budget=8)
    assert get_share_at(position) == pytest.approx(value, abs=0.02)
    assert curve.render_count <= 8


def test_value_between_stops_follows_distance_not_strength():
    value = interpolate_value(lambda first, second: abs(first**2 - second**2), {0.0: 0.2, 1.0: 0.6}, 0.5)
    assert value == pytest.approx(0.3)
