"""One reweighted least-squares step towards a smooth field. A banded Cholesky solve on the CPU takes milliseconds."""

from functools import lru_cache

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

from .fields import get_cell_size

BENDING_WEIGHT = 1.0
RIGID_BENDING_WEIGHT = 2.0
STRETCH_WEIGHT = 0.02
DERIVATIVE_SCALE = 0.05  # a penalty is quadratic below this, and grows slowly above it, so motion can end at an outline
FOLDING_WEIGHT = 5.0
MAX_STRAIN = 0.85  # at 1, one of the two images collapses to a line
DAMPING = 0.01


def solve_field(field: Tensor, terms: Tensor, rigidity: Tensor) -> Tensor:
    """Return the next `field` [1, 2, H, W], under the data `terms` and penalties on bending, stretching and folding.

    `rigidity` [1, 1, H, W] in 0..1 says where the field must stay nearly affine.
    """
    height, width = field.shape[-2:]
    if width > height:  # the bandwidth is proportional to the length of a row
        return solve_field(field.mT.flip(1), terms.mT[:, [2, 1, 0, 4, 3]], rigidity.mT).mT.flip(1)
    cell_size = get_cell_size(field)
    differences, diagonals = _make_operators(height, width)
    weights, forces = _linearize_penalties(
        differences @ (field / cell_size)[0].flatten(1).T.numpy(),
        abs(differences) @ rigidity.flatten().numpy() / 4,  # the mean over a second difference's cells
        (height - 1) * (width - 1),
    )
    cell_terms = terms[0].flatten(1).T.numpy()
    bands = np.zeros((height * width, 2, 4 * width + 1))  # the lower bands, with x and y interleaved
    for offset, diagonal in diagonals.items():
        bands[: diagonal.shape[0], :, 2 * offset] = (diagonal @ weights)[:, None]
    bands[:, :, 0] += cell_terms[:, [0, 2]] + DAMPING
    bands[:, 0, 1] = cell_terms[:, 1]
    gradient = (cell_terms[:, 3:] + differences.T @ forces).ravel()
    step = linalg.solveh_banded(bands.reshape(len(gradient), -1).T, gradient, lower=True, overwrite_ab=True)
    return field - cell_size * torch.from_numpy(step).float().view(height, width, 2).permute(2, 0, 1)


def _linearize_penalties(derivatives: np.ndarray, rigidity: np.ndarray, quad_count: int) -> tuple[np.ndarray, ...]:
    """Return the weight [N] and gradient [N, 2] of the penalty on each of the `derivatives` [N, 2].

    The first 2 `quad_count` of them are the slopes along x and then y, and the rest are curvatures.
    """
    discounts = 1 / (1 + np.square(derivatives / DERIVATIVE_SCALE).sum(1))
    is_slope = np.arange(len(derivatives)) < 2 * quad_count
    bending = BENDING_WEIGHT * np.sqrt(discounts) + RIGID_BENDING_WEIGHT * rigidity
    weights = np.where(is_slope, STRETCH_WEIGHT * discounts, bending)
    forces = weights[:, None] * derivatives
    # Pull each Jacobian towards the nearest one whose singular values are within MAX_STRAIN.
    rows = np.arange(quad_count)[:, None] + [0, quad_count]
    rows = rows[np.linalg.norm(derivatives[rows], axis=(1, 2)) > MAX_STRAIN]
    left, strains, right = np.linalg.svd(derivatives[rows])
    weights[rows] += FOLDING_WEIGHT * (strains[:, :1] > MAX_STRAIN)
    forces[rows] += FOLDING_WEIGHT * (left * (strains[:, None] - MAX_STRAIN).clip(0)) @ right
    return weights, forces


@lru_cache(maxsize=16)
def _make_operators(height: int, width: int) -> tuple[sparse.csc_array, dict[int, sparse.csr_array]]:
    """Return D, the differences (x, y, xx, yy, xy) of a grid, and by offset the map from w to a diagonal of DᵀwD."""

    def make_difference(y_order: int, x_order: int, margin: int = 0) -> sparse.csr_array:
        along_y = np.diff(np.eye(height), y_order, axis=0)[: height - margin]
        along_x = np.diff(np.eye(width), x_order, axis=0)[: width - margin]
        return sparse.kron(sparse.csr_array(along_y), sparse.csr_array(along_x), "csr")

    slopes = [make_difference(0, 1, margin=1), make_difference(1, 0, margin=1)]
    differences = sparse.vstack([*slopes, make_difference(0, 2), make_difference(2, 0), make_difference(1, 1)], "csc")
    offsets = (0, 1, 2, width - 1, width, width + 1, 2 * width)
    return differences, {k: (differences[:, : height * width - k] * differences[:, k:]).T for k in offsets}
