"""Restoration of the detail that downscaling and the VAE remove."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images.geometry import box_blur, get_image_size, resize
from .gamut import compute_chroma

CELL_SIDE = 8  # pixels per transfer matrix
NOISE_VARIANCE = 2e-5  # where the texture's variance is lower, the estimate falls back on a wider window


@dataclass(frozen=True, eq=False)
class DetailRestorer:
    """Adds the detail that `base` [1, 3, h, w] lacks to a frame, as far as the frame kept the texture of `base`.

    Around each cell, the frame's texture is regressed on that of `base`, channel on channel. The 3 x 3 transfer
    matrix is the identity where nothing changed, follows a change of tone or colour, and is 0 where the structure is
    new. It is continuous in the frame, so it does not flicker.
    """

    weighted_texture: Tensor
    weighted_chroma: Tensor
    chroma_energy: Tensor
    inverse_moments: tuple[Tensor, ...]

    @classmethod
    def create(cls, base: Tensor, weights: Tensor | None = None) -> Self:
        """`weights` [1, 1, h, w] selects the pixels to fit on."""
        texture = _compute_texture(base)
        chroma = compute_chroma(base)
        weighted_texture = texture if weights is None else texture * weights
        weighted_chroma = chroma if weights is None else chroma * weights
        inverse_moments = tuple(
            torch.linalg.inv(moment.cpu() + NOISE_VARIANCE * torch.eye(3)).to(base.device)
            for moment in _compute_moments(texture, weighted_texture)
        )
        return cls(weighted_texture, weighted_chroma, (weighted_chroma * chroma).mean(), inverse_moments)

    def restore(self, frame: Tensor, detail: Tensor) -> Tensor:
        """Return `frame` with `detail`, what `base` lacks of the image that it approximates. All have one size."""
        transfer = resize(self.estimate_transfer(frame)[None], get_image_size(frame), "bilinear")[0]
        return add_detail_(frame[0].clone(), transfer, detail[0]).clamp_(0, 1)[None]

    def estimate_transfer(self, frame: Tensor) -> Tensor:
        """Return the row-major transfer matrices [9, h / 8, w / 8] from the texture of `base` to that of `frame`."""
        transfer = self._estimate_prior(frame)
        moments = _compute_moments(_compute_texture(frame), self.weighted_texture)
        for moment, inverse in zip(moments, self.inverse_moments, strict=True):
            transfer = (moment + NOISE_VARIANCE * transfer) @ inverse
        return transfer[0].flatten(2).permute(2, 0, 1).contiguous()

    def _estimate_prior(self, frame: Tensor) -> Tensor:
        """The transfer where `base` has no texture: it scales chroma as `frame` does, so grey gets no colour noise."""
        saturation = ((self.weighted_chroma * frame).mean() + 1e-6) / (self.chroma_energy + 1e-6)
        identity = torch.eye(3, device=frame.device)
        return torch.full_like(identity, 1 / 3).lerp(identity, saturation.clamp(0, 1))


def add_detail_(frame: Tensor, transfer: Tensor, detail: Tensor) -> Tensor:
    """Add `detail` [3, H, W], multiplied by the matrices `transfer` [9, H, W], to `frame` [3, H, W] in place."""
    for channel in range(3):
        frame.addcmul_(transfer[channel::3], detail[channel])
    return frame


def _compute_texture(image: Tensor) -> Tensor:
    return image - box_blur(image)


def _compute_moments(texture: Tensor, base_texture: Tensor) -> list[Tensor]:
    """Mean products of the two textures, [1, h, w, 3, 3], over the image, a wide and a narrow window."""
    cells = F.avg_pool2d((texture[:, :, None] * base_texture[:, None]).flatten(1, 2), CELL_SIDE)
    narrow = box_blur(cells)
    levels = [cells.mean((2, 3), keepdim=True), box_blur(narrow, 4), narrow]
    return [level.permute(0, 2, 3, 1).unflatten(3, (3, 3)) for level in levels]
