"""Resizing of source samples to the working size. Colours under transparent pixels have no effect on the result."""

import torch
from torch import Tensor

from ..images.geometry import Size, box_blur, dilate
from ..images.source_image import samples_to_float
from ..images.strips import resize_in_strips

BACKGROUND_LEVEL = 0.5  # the grey that the model sees around a cut-out
BLEED_RADIUS = 2  # pixels by which a cut-out's colours extend past its edge, so that no grey fringe is composed
MIN_UNBLENDED_ALPHA = 0.125  # from this opacity up, the model sees a pixel's own colour
MIN_UNPREMULTIPLY_ALPHA = 0.25  # bounds the amplification of bicubic ringing


def resize_samples(samples: Tensor, size: Size) -> Tensor:
    """Resize `samples` [3 or 4, H, W] to float32 [1, 3 or 4, *size] in 0..1, weighting colours by alpha."""
    resized = resize_in_strips(samples, size, "bicubic", _premultiply)
    if len(samples) == 4 and not _is_opaque(resized):
        premultiplied = resized[:, :3]
        alpha = resized[:, 3:]
        blurred = box_blur(resized.clamp(0, 1), BLEED_RADIUS)
        nearby_colour = blurred[:, :3] / blurred[:, 3:].clamp_min(1e-6)
        resized[:, :3] = nearby_colour + (premultiplied - alpha * nearby_colour) / alpha.clamp_min(
            MIN_UNPREMULTIPLY_ALPHA
        )
    return resized.clamp_(0, 1)


def get_alpha(image: Tensor) -> Tensor | None:
    """Return the alpha [1, 1, h, w] of a result of `resize_samples`, or None if it is opaque."""
    return None if image.shape[1] == 3 or _is_opaque(image) else image[:, 3:]


def flatten_alpha(image: Tensor) -> Tensor:
    """Composite a result of `resize_samples` over `BACKGROUND_LEVEL`, and return [1, 3, h, w]."""
    colours = image[:, :3].contiguous()
    if (alpha := get_alpha(image)) is None:
        return colours
    coverage = (dilate(alpha, BLEED_RADIUS) / MIN_UNBLENDED_ALPHA).clamp_(0, 1)
    return torch.full_like(colours, BACKGROUND_LEVEL).lerp_(colours, coverage)


def _premultiply(samples: Tensor) -> Tensor:
    strip = samples_to_float(samples)
    return strip if len(strip) == 3 else torch.cat([strip[:3] * strip[3:], strip[3:]])


def _is_opaque(image: Tensor) -> bool:
    return bool(image[:, 3].amin() > 1 - 1e-4)
