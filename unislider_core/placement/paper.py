"""The paper's two placements. Each returns the stops' positions, from the source to the edit."""

from itertools import pairwise

import numpy as np

from .curve import SOURCE_POSITION, ProgressCurve, invert_curve

EPSILON = 0.03
DENSE_RENDER_COUNT = 51


def place_bisect(curve: ProgressCurve, budget: int) -> list[float]:
    """Algorithm 1. It takes the source for strength 0, so M is one more than the renders."""
    progress = {0.0: 0.0, 1.0: curve.evaluate(1.0)}
    if budget > 1:
        progress[0.5] = curve.evaluate(0.5)
    retained = sorted(progress)
    for _ in range(budget - 2):
        low, high = max(pairwise(sorted(progress)), key=lambda pair: progress[pair[1]] - progress[pair[0]])
        strength_next = invert_curve(progress, (progress[low] + progress[high]) / 2, within=(low, high))
        progress[strength_next] = curve.evaluate(strength_next)
        if min(abs(progress[strength_next] - progress[strength]) for strength in retained) >= EPSILON:
            retained.append(strength_next)
    return [SOURCE_POSITION, *sorted(retained)[1:]]


def place_dense(curve: ProgressCurve, frame_count: int) -> list[float]:
    """The reference of Appendix C."""
    progress = {strength: curve.evaluate(strength) for strength in np.linspace(0, 1, DENSE_RENDER_COUNT).tolist()}
    values = np.linspace(0, 1, frame_count)[1:-1].tolist()
    return [
        SOURCE_POSITION,
        *(
            curve.solve_morph_position(value) if value < progress[0] else invert_curve(progress, value)
            for value in values
        ),
        1.0,
    ]
