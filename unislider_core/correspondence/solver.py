"""One reweighted least-squares solve for a smooth field. It is direct, and runs on the CPU in milliseconds."""

from functools import lru_cache

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

BENDING = 1.0
BENDING_SCALE = 0.05
STRETCH = 0.02
STRETCH_SCALE = 0.05
FOLD = 10.0
MIN_AREA = 0.2


def solve_field(field: Tensor, terms: Tensor, stiffness: float = 1) -> Tensor:
    """Return the next `field` [1, 2, H, W], in cells.

    `terms` [1, 5, H, W] holds each cell's Hessian (xx, xy, yy) and gradient (x, y) of the data cost at `field`.
    """
    height, width = field.shape[-2:]
    if width > height:  # the bandwidth is proportional to the length of a row
        return solve_field(field.mT.flip(1), terms.mT[:, [2, 1, 0, 4, 3]], stiffness).mT.flip(1)
    values = field[0].flatten(1).T.double().numpy()
    hessian_xx, hessian_xy, hessian_yy, *gradient = terms[0].flatten(1).double().numpy()
    slopes, curvatures = _make_difference_operators(height, width)
    bending = BENDING * _compute_l1_weights(curvatures @ values, BENDING_SCALE)
    stretch = STRETCH * _compute_l1_weights(slopes @ values, STRETCH_SCALE)
    smoothness = stiffness * (curvatures.T @ (curvatures * bending[:, None]) + slopes.T @ (slopes * stretch[:, None]))
    fold_matrix, fold_gradient = _linearize_folding(values, slopes)
    matrix = sparse.kron(smoothness, sparse.eye_array(2), "csr") + fold_matrix
    bands = np.zeros((4 * width + 1, values.size), order="F")  # x and y interleaved
    lower = sparse.tril(matrix, format="coo")
    bands[lower.row - lower.col, lower.col] = lower.data
    bands[0] += np.stack([hessian_xx, hessian_yy], 1).ravel() + 1e-6
    bands[1, ::2] += hessian_xy
    residual = (np.stack(gradient, 1) + smoothness @ values).ravel() + fold_gradient
    step = linalg.solveh_banded(bands, residual, lower=True, overwrite_ab=True, check_finite=False)
    return field - torch.from_numpy(step).float().view(height, width, 2).permute(2, 0, 1)


def _compute_l1_weights(residuals: np.ndarray, scale: float) -> np.ndarray:
    return (1 + np.square(residuals / scale).sum(1)) ** -0.5


def _linearize_folding(values: np.ndarray, slopes: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """Penalize the compression of either image beyond `MAX_STRAIN`, along the principal directions of the strain."""
    jacobians = (slopes @ values).reshape(2, -1, 2).transpose(1, 0, 2)  # [cell, derivative, component]
    strains, directions = np.linalg.eigh((jacobians + jacobians.mT) / 2)
    excess = strains - strains.clip(MIN_AREA - 1, 1 - MIN_AREA)
    cells, axes = excess.nonzero()
    x, y = directions[cells, :, axes].T[..., None]
    along = slopes[cells] * x + slopes[cells + len(strains)] * y
    operator = sparse.kron(along * x, [[1, 0]], "csr") + sparse.kron(along * y, [[0, 1]], "csr")
    return FOLD * operator.T @ operator, FOLD * operator.T @ excess[cells, axes]


@lru_cache(maxsize=8)
def _make_difference_operators(height: int, width: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the stacked first differences (x, y) and second differences (xx, yy, xy) of a row-major grid."""

    def make_operator(y_order: int, x_order: int) -> sparse.csr_array:
        factors = (np.diff(np.eye(count), order, axis=0) for count, order in ((height, y_order), (width, x_order)))
        return sparse.kron(*map(sparse.csr_array, factors), "csr")

    cells = np.arange(height * width).reshape(height, width)
    slopes = [make_operator(0, 1)[: (height - 1) * (width - 1)], make_operator(1, 0)[cells[:-1, :-1].ravel()]]
    curvatures = [make_operator(0, 2), make_operator(2, 0), 2**0.5 * make_operator(1, 1)]
    return sparse.vstack(slopes, "csr"), sparse.vstack(curvatures, "csr")
