"""Sparse matches between DINOv2 patches, which follow large motion and changes of appearance."""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ..distances.dinov2 import Dinov2Encoder, load_dinov2
from ..errors import UniSliderError
from ..model_manager import ModelManager
from .fields import apply_smoothstep, compute_grid_size, get_cell_size, make_grid, resize_bilinear

PATCH_PIXELS = 14
MAX_PATCH_GRID_SIDE = 28
MIN_PATCH_GRID_SIDE = 10
DISTANCE_PENALTY = 0.1
TEMPERATURE = 0.04


@dataclass(frozen=True, eq=False)
class Matches:
    """first(point - displacement) matches second(point + displacement). All are on the CPU."""

    points: Tensor  # [N, 2]
    displacements: Tensor  # [N, 2]
    confidences: Tensor  # [N]


class PatchMatcher:
    def __init__(self, encoder: Dinov2Encoder) -> None:
        self._encoder = encoder

    def embed_patches(self, images: Tensor) -> Tensor:
        """Return unit features [B, C, rows, columns]."""
        side = min(max(images[0, 0].numel() ** 0.5 / 8, MIN_PATCH_GRID_SIDE), MAX_PATCH_GRID_SIDE)
        rows, columns = compute_grid_size(images, side)
        pixels = resize_bilinear(images, (rows * PATCH_PIXELS, columns * PATCH_PIXELS))
        tokens = self._encoder.encode((pixels - 0.45) / 0.225)[:, 1:]
        return F.normalize(tokens, dim=-1).mT.unflatten(2, (rows, columns))

    def find_matches(self, images: Tensor) -> Matches:
        features = self.embed_patches(images)
        points = make_grid(features).flatten(2)[0].T
        cells = points / get_cell_size(features).flatten()
        distances = torch.cdist(cells, cells)
        first, second = features.flatten(2)
        similarity = first.T @ second
        score = similarity - DISTANCE_PENALTY * 2 * distances / len(points) ** 0.5
        best_scores, forward = score.max(1)
        backward = score.argmax(0)
        indices = torch.arange(len(points), device=points.device)
        is_mutual = distances[indices, backward[forward]] < 1.5
        is_near = distances < 1.5
        ends = (similarity / TEMPERATURE).where(is_near[forward], -torch.inf).softmax(1) @ points
        starts = (similarity.T[forward] / TEMPERATURE).where(is_near, -torch.inf).softmax(1) @ points
        confidences = is_mutual * apply_smoothstep(similarity[indices, forward], 0.35, 0.7)
        return Matches(((ends + starts) / 2).cpu(), ((ends - starts) / 2).cpu(), confidences.cpu())


@lru_cache(maxsize=2)
def load_patch_matcher(model_manager: ModelManager) -> PatchMatcher:
    try:
        return PatchMatcher(load_dinov2(model_manager))
    except UniSliderError as error:
        raise UniSliderError(f"{error} A morph needs it, and the velocity axis does not.") from error
