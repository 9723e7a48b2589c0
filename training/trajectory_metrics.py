"""Uniformity and monotonicity of a sequence of frames, for validation and evaluation."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from unislider_core.distances.base import Distance
from unislider_core.placement.steps import compute_coefficient_of_variation


def compute_progress(distance: Distance, source_embedding: Tensor, embeddings: Sequence[Tensor]) -> Tensor:
    """Return each of `embeddings`' distance from the source over the last one's (Eq. 2), or 1 if both are 0."""
    distance_fn = distance.calibrate(source_embedding, embeddings[-1])
    distances = torch.cat([distance_fn(source_embedding, embedding) for embedding in embeddings]).clamp_min(1e-8)
    return distances / distances[-1]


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
