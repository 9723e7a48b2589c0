"""The base class of perceptual distances."""

from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from ..images.geometry import resize

type EmbeddingDistanceFn = Callable[[Tensor, Tensor], Tensor]

MIN_EDIT_DISTANCE = 1e-6  # below this, two images count as identical
IMAGENET_STATISTICS = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CLIP_STATISTICS = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))


class Distance(nn.Module):
    """A measure of how far apart two images look.

    A subclass implements `embed`, and `between` unless it is 1 - cos. Both take batches and are differentiable.

    Attributes:
        is_squared: Whether `between` returns a squared distance, as 1 - cos and LPIPS are. Path length takes its root.
    """

    is_squared = True

    def embed(self, images: Tensor) -> Tensor:
        """Map images [B, 3, H, W] in 0..1 to the embeddings that `between` compares."""
        raise NotImplementedError

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the distance [B] between two batches of embeddings."""
        # This form of 1 - cos is exactly 0 for equal embeddings, and keeps its precision near 0.
        return (F.normalize(first, dim=-1) - F.normalize(second, dim=-1)).square().sum(-1) / 2

    def calibrate(self, source: Tensor, edit: Tensor) -> EmbeddingDistanceFn:
        """Return the distance between embeddings to use along the edit from `source` to `edit`."""
        return self.between

    def convert_to_length(self, distance: float) -> float:
        """Return `distance` in the form that adds up along a path."""
        return distance**0.5 if self.is_squared else distance

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.between(self.embed(first), self.embed(second))


def resize_to_224(images: Tensor) -> Tensor:
    return resize(images, (224, 224)).clamp(0, 1)


def normalize_to_224(images: Tensor, statistics: Sequence[Sequence[float]] = IMAGENET_STATISTICS) -> Tensor:
    """Resize `images` to a vision model's input, and normalize them with its channels' means and deviations."""
    mean, std = images.new_tensor(statistics)[..., None, None]
    return (resize_to_224(images) - mean) / std
