"""The CIELAB distance, alone and added to a learned distance that hardly sees tone and colour."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .base import Distance, EmbeddingDistanceFn

LAB_SIZE = (160, 160)
LAB_FEATURE_COUNT = 3 * LAB_SIZE[0] * LAB_SIZE[1]
COLOUR_WEIGHT = 3.0
# An edit that moves one component by less than this is noise in that component, which must not be scaled up.
MIN_LEARNED_DISTANCE = 0.01  # 1 - cos
MIN_COLOUR_DISTANCE = 3.0  # CIELAB units

_LINEAR_SRGB_TO_XYZ = ((0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227))


def convert_srgb_to_lab(images: Tensor) -> Tensor:
    """Convert [B, 3, H, W] sRGB in 0..1 to CIELAB under D65, with finite gradients outside that range too."""
    linear = torch.where(images > 0.04045, ((images.clamp_min(0.04045) + 0.055) / 1.055) ** 2.4, images / 12.92)
    matrix = images.new_tensor(_LINEAR_SRGB_TO_XYZ)
    xyz = torch.einsum("ij,bjhw->bihw", matrix / matrix.sum(1, keepdim=True), linear)  # relative to white
    knee = (6 / 29) ** 3
    x, y, z = torch.where(xyz > knee, xyz.clamp_min(knee) ** (1 / 3), xyz * (841 / 108) + 4 / 29).unbind(1)
    return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], dim=1)


class CielabDistance(Distance):
    """The RMS CIELAB difference, at `LAB_SIZE`."""

    is_squared = False

    def embed(self, images: Tensor) -> Tensor:
        resized = F.interpolate(images, LAB_SIZE, mode="bilinear", antialias=True)
        return convert_srgb_to_lab(resized).flatten(1) / (LAB_FEATURE_COUNT / 3) ** 0.5

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.linalg.vector_norm(first - second, dim=-1)


class ColourAwareDistance(Distance):
    """D² = (d / d_edit + w e² / e²_edit) / (1 + w), for a squared `learned` distance d and the CIELAB distance e."""

    is_squared = False

    def __init__(self, learned: Distance) -> None:
        super().__init__()
        self.learned = learned
        self.colour = CielabDistance()

    def embed(self, images: Tensor) -> Tensor:
        return torch.cat([self.learned.embed(images), self.colour.embed(images)], dim=-1)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """Return D relative to the smallest visible edit, for callers that have no edit to calibrate with."""
        return self._combine(MIN_LEARNED_DISTANCE, MIN_COLOUR_DISTANCE**2, first, second)

    def calibrate(self, source: Tensor, edit: Tensor) -> EmbeddingDistanceFn:
        learned, colour = self._compute_squared_components(source, edit)
        return partial(self._combine, learned.clamp_min(MIN_LEARNED_DISTANCE), colour.clamp_min(MIN_COLOUR_DISTANCE**2))

    def _compute_squared_components(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        split = -LAB_FEATURE_COUNT
        learned = self.learned.between(first[..., :split], second[..., :split])
        return learned, self.colour.between(first[..., split:], second[..., split:]) ** 2

    def _combine(
        self, learned_scale: Tensor | float, colour_scale: Tensor | float, first: Tensor, second: Tensor
    ) -> Tensor:
        learned, colour = self._compute_squared_components(first, second)
        squared = (learned / learned_scale + COLOUR_WEIGHT * colour / colour_scale) / (1 + COLOUR_WEIGHT)
        return torch.where(squared == 0, 0, squared.clamp_min(1e-20).sqrt())  # the root has no gradient at 0
