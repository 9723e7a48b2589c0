"""Images as sRGB tensors: [3 or 4, H, W], float32, in 0..1."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from .decoding import read_image
from .source_image import float_to_samples


def read_photo(path: Path | str) -> Tensor:
    """Read an image as a viewer displays it. To keep its bit depth, profile and metadata, use `read_image`.

    Args:
        path: A JPEG, PNG, TIFF, WebP, HEIC, AVIF, BMP or GIF file.

    Returns:
        An upright float32 sRGB tensor [3 or 4, H, W] in 0..1.

    Raises:
        UniSliderError: The file is missing, truncated, of another format, or past a size limit.
    """
    return read_image(path).to_srgb()


def to_image(image: Tensor) -> Image.Image:
    """Convert a tensor to a Pillow image.

    Args:
        image: [3 or 4, H, W] in 0..1, on any device.

    Returns:
        An 8-bit RGB or RGBA image, rounded to the nearest level.
    """
    return Image.fromarray(float_to_samples(image.detach().float(), torch.uint8).permute(1, 2, 0).cpu().numpy())
