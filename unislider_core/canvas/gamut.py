"""Conversion of the model's sRGB frames to a source's colour space, without losing its colours outside sRGB."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from ..images.source_image import ColourTransform


@dataclass(frozen=True, eq=False)
class GamutMapping:
    """Adds the part of each source colour that sRGB clipped to a frame, as far as the frame kept that colour.

    An unchanged pixel gets all of it, so the first frame of a slider is no duller than the source. A pixel that
    became grey gets none.
    """

    transform: ColourTransform
    srgb_image: Tensor  # [1, 3, h, w]
    clipped_residual: Tensor  # [1, 3, h, w], in the source's colour space

    @classmethod
    def create(cls, native_image: Tensor, transform: ColourTransform) -> Self:
        srgb_image = transform.to_srgb(native_image[0])
        return cls(transform, srgb_image[None].contiguous(), native_image - transform.from_srgb(srgb_image))

    def convert_frame(self, frame: Tensor) -> Tensor:
        """Convert `frame`, an edit of `srgb_image`, to the source's colour space."""
        chroma, chroma_change = (
            compute_chroma(image).square().sum(1, keepdim=True).sqrt()
            for image in (self.srgb_image, frame - self.srgb_image)
        )
        retention = (1 - chroma_change / chroma.clamp_min(1e-3)).clamp_min(0)
        return retention * self.clipped_residual + self.transform.from_srgb(frame[0])


def compute_chroma(image: Tensor) -> Tensor:
    """Return the difference of `image` [B, 3, H, W] from the grey of its channels' mean."""
    return image - image.mean(1, keepdim=True)
