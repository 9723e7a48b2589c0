"""An image as its file stores it: native samples, colour space and metadata."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol, Self

import torch
from torch import Tensor

from .allocation import allocate_images

STRIP_PIXEL_COUNT = 1 << 19


class ColourTransform(Protocol):
    """Conversion between an RGB colour space and sRGB, of float32 [3, H, W] CPU tensors in 0..1, with clipping."""

    def to_srgb(self, colours: Tensor) -> Tensor: ...

    def from_srgb(self, colours: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class ImageMetadata:
    """What is copied from a source file to each result."""

    bit_depth: int | None = None  # 8, 16, or 32 for floating point; None is 16 for uint16 samples, else 8
    icc_profile: bytes | None = None  # describes the samples; None is sRGB
    dpi: tuple[float, float] | None = None  # horizontal, vertical
    exif: bytes | None = None
    xmp: bytes | None = None
    iptc: bytes | None = None  # IIM records
    text: Mapping[str, str] = field(default_factory=dict)  # by PNG keyword, such as "Copyright"
    is_edited: bool = False  # the written file declares that a generative model edited it


@dataclass(frozen=True, eq=False)
class SourceImage:
    """An upright image in its own bit depth and colour space, with its metadata.

    Attributes:
        samples: [3 or 4, H, W] on the CPU: uint8, uint16, or float32 in 0..1. Alpha is not premultiplied.
        colour_transform: Conversion of `samples` to and from sRGB, or None if they are sRGB.
        metadata: The ICC profile, resolution and descriptive metadata that `write_image` stores.
    """

    samples: Tensor
    colour_transform: ColourTransform | None = None
    metadata: ImageMetadata = ImageMetadata()

    @classmethod
    def from_srgb(cls, image: Tensor) -> Self:
        """Wrap a float32 sRGB tensor [3 or 4, H, W] in 0..1. One that has only 8-bit levels is stored as uint8.

        Its edits are then rounded to those levels too. ComfyUI's savers truncate, which would darken other values.
        """
        samples = allocate_images(*image.shape, dtype=torch.uint8)
        for strip, sample_strip in _zip_strips(image, samples):
            if not torch.equal(samples_to_float(sample_strip.copy_(float_to_samples(strip, torch.uint8))), strip):
                return cls(image)
        return cls(samples)

    def to_srgb(self) -> Tensor:
        """Return the image as a float32 sRGB tensor [3 or 4, H, W] in 0..1."""
        image = allocate_images(*self.samples.shape)
        for samples, strip in _zip_strips(self.samples, image):
            if samples.is_floating_point():
                strip.copy_(samples).clamp_(0, 1)
            else:
                strip.copy_(samples).div_(torch.iinfo(samples.dtype).max)
            if self.colour_transform:
                strip[:3] = self.colour_transform.to_srgb(strip[:3])
        return image


def convert_samples(samples: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert `samples` [C, H, W] to `dtype` in strips, so that no full-size temporary is allocated."""
    if samples.dtype == dtype:
        return samples
    result = allocate_images(*samples.shape, dtype=dtype)
    for source, target in _zip_strips(samples, result):
        target.copy_(float_to_samples(samples_to_float(source), dtype))
    return result


def samples_to_float(samples: Tensor) -> Tensor:
    """Scale integer `samples` to float32 in 0..1. Float32 samples are returned without a copy."""
    return samples.float() if samples.is_floating_point() else samples.float().div_(torch.iinfo(samples.dtype).max)


def float_to_samples(image: Tensor, dtype: torch.dtype) -> Tensor:
    """Clamp `image` to 0..1 and convert it to `dtype`, rounding to the nearest level of an integer type."""
    if dtype.is_floating_point:
        return image.clamp(0, 1).to(dtype)
    return image.clamp(0, 1).mul_(torch.iinfo(dtype).max).round_().to(dtype)


def _zip_strips(first: Tensor, second: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    row_count = max(1, STRIP_PIXEL_COUNT // first.shape[2])
    return zip(first.split(row_count, 1), second.split(row_count, 1), strict=True)
