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
MIN_GRID_SIDE = 14  # in patches
MAX_GRID_SIDE = 28
NEIGHBOUR_RADIUS = 1.5  # in patches
RIVAL_RADIUS = 2.5
COHERENCE_RADIUS = 3.2
MIN_VOTES = 1.8  # the summed confidence of the coherent neighbours
MIN_GAIN = 0.1
DISTANCE_PENALTY = 0.2  # similarity, for a motion across the whole image
TEMPERATURE = 0.04


@dataclass(frozen=True, eq=False)
class Matches:
    """One match for each patch, on the CPU: first(point - displacement) matches second(point + displacement)."""

    features: Tensor  # [2, C, rows, columns]
    points: Tensor  # [N, 2], in `grid_sample` units
    displacements: Tensor  # [N, 2]
    confidences: Tensor  # [N] in 0..1; 0 unless the match is mutual and unambiguous
    gains: Tensor  # [N], the similarity that would be lost if the patch did not move
    similarities: Tensor  # [N]


class PatchMatcher:
    def __init__(self, encoder: Dinov2Encoder) -> None:
        self._encoder = encoder

    def embed_patches(self, images: Tensor) -> Tensor:
        """Return the unit features [B, C, rows, columns] of `images`. Small images get fewer patches."""
        side = min(max(images[0, 0].numel() ** 0.5 / 8, MIN_GRID_SIDE), MAX_GRID_SIDE)
        rows, columns = compute_grid_size(images, side)
        pixels = resize_bilinear(images, (rows * PATCH_PIXELS, columns * PATCH_PIXELS))
        tokens = self._encoder.encode((pixels - 0.45) / 0.225)[:, 1:]  # ImageNet's mean and deviation
        return F.normalize(tokens, dim=-1).mT.unflatten(2, (rows, columns))

    def find_matches(self, images: Tensor) -> Matches:
        """Match each patch of `images[0]` to `images[1]`, with subpatch precision."""
        features = self.embed_patches(images)
        points = make_grid(features).flatten(2)[0].T
        cells = points / get_cell_size(features).flatten()
        distances = torch.cdist(cells, cells)
        similarity = features[0].flatten(1).T @ features[1].flatten(1)
        score = similarity - DISTANCE_PENALTY * distances / len(points) ** 0.5
        partners = score.argmax(1)
        is_mutual = distances.gather(1, score.argmax(0)[partners, None])[:, 0] < NEIGHBOUR_RADIUS
        # Row i compares the partner of patch i with all of the first image, and patch i with all of the second.
        candidates = torch.stack([similarity.T[partners], similarity])
        radii = torch.stack([distances, distances[partners]])
        starts, ends = (candidates / TEMPERATURE).where(radii < NEIGHBOUR_RADIUS, -torch.inf).softmax(2) @ points
        best = similarity.gather(1, partners[:, None])[:, 0]
        rival = candidates.where(radii > RIVAL_RADIUS, -1).amax((0, 2))
        confidences = is_mutual * apply_smoothstep((best - rival) / (1.02 - rival), 0.08, 0.3)  # Lowe's ratio test
        # A match also needs neighbours that move like it.
        motions = (ends - starts) / get_cell_size(features).flatten()
        is_coherent = (distances < COHERENCE_RADIUS) & (torch.cdist(motions, motions) < 0.5 + 0.5 * distances)
        votes = is_coherent.float() @ confidences - confidences
        confidences *= apply_smoothstep(votes, MIN_VOTES, 3)
        end_in_place, start_in_place = candidates.where(radii.flip(0) < NEIGHBOUR_RADIUS, -1).amax(2)
        # An occluded patch resembles its visible neighbour, which is nearly as well matched where it is.
        gains = (best - start_in_place).relu() * (best > end_in_place + MIN_GAIN)
        tensors = (features, (ends + starts) / 2, (ends - starts) / 2, confidences, gains, best)
        return Matches(*(tensor.cpu() for tensor in tensors))


@lru_cache(maxsize=2)
def load_patch_matcher(model_manager: ModelManager) -> PatchMatcher:
    """Load the matcher, which shares its weights with the dinov2 distance."""
    try:
        return PatchMatcher(load_dinov2(model_manager))
    except UniSliderError as error:
        raise UniSliderError(f"{error} A morph needs it, and the velocity axis does not.") from error
