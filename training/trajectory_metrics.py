"""Uniformity and monotonicity of a sequence of frames, for validation and evaluation."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from torch import Tensor

from unislider_core.distances.base import Distance
from unislider_core.placement.steps import compute_coefficient_of_variation

PROGRESS_DEAD_BAND = 0.005  # a smaller decrease of progress is no reversal; the paper does not give its value


def compute_violation_rate(values: Sequence[float], dead_band: float) -> float:
    """Return the fraction of steps in `values` that decrease by more than `dead_band` (Eq. 9)."""
    return float((np.diff(values) < -dead_band).mean())


def compute_rmse_to_diagonal(progress: Sequence[float]) -> float:
    """Return the RMSE between `progress` and evenly spaced values from 0 to 1."""
    return float(np.sqrt(np.square(np.array(progress) - np.linspace(0, 1, len(progress))).mean()))


def compute_step_cv(distance: Distance, embeddings: Sequence[Tensor]) -> float:
    """Return the CV of the lengths of the steps between `embeddings`, taking the root of a squared `distance`."""
    return compute_coefficient_of_variation(
        [distance.convert_to_length(float(distance.between(*pair))) for pair in pairwise(embeddings)]
    )
