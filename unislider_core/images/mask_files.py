"""Which pixels of a mask file are painted."""

import math
from pathlib import Path

import torch
from torch import Tensor

from ..errors import UniSliderError
from .decoding import read_image
from .source_image import float_to_samples, samples_to_float

LEVEL_TOLERANCE = 0.05
SAMPLED_PIXEL_COUNT = 250_000  # the file is classified on a regular subsample
MAX_BRUSH_COLOUR_COUNT = 16
MIN_OPAQUE_BORDER_FRACTION = 0.75  # of an image with holes; a cut-out's border is more transparent
COMFYUI_MASK_PREFIXES = ("clipspace-mask-", "clipspace-painted-masked-")  # its mask editor always saves holes
MIN_CHROMA = 0.2  # JPEG artifacts on a grey mask stay below it
REMEDY = "Save the mask without transparency: white where the edit goes, and black elsewhere."


def read_mask(path: Path | str) -> Tensor:
    """Read the painted part of a mask file.

    Args:
        path: An image that is white on black, has strokes on a transparent layer, or has transparent holes, as
            ComfyUI's mask editor saves it.

    Returns:
        A float32 tensor [H, W] in 0..1, which is 1 where the edit goes.

    Raises:
        UniSliderError: The file cannot be read, or does not show which part is painted.
    """
    samples = read_image(path).samples
    stride = math.ceil(math.sqrt(samples[0].numel() / SAMPLED_PIXEL_COUNT))
    colours = samples_to_float(samples[:3, ::stride, ::stride]).clamp(0, 1)
    if len(samples) == 4:
        alpha = samples_to_float(samples[3]).clamp(0, 1)
        if alpha.max() - alpha.min() > LEVEL_TOLERANCE or alpha.max() <= LEVEL_TOLERANCE:
            is_comfyui_mask = Path(path).name.startswith(COMFYUI_MASK_PREFIXES)
            return (
                alpha
                if not is_comfyui_mask and _is_stroke_layer(colours, alpha, stride, path)
                else alpha.neg_().add_(1)
            )

    is_coloured = (colours.amax(0) - colours.amin(0) > MIN_CHROMA).float().mean() > 0.001
    if is_coloured and (colours.amax(0) < LEVEL_TOLERANCE).float().mean() < 0.25:
        raise UniSliderError(f"Mask {path} is a colour image with no black background or transparent part. {REMEDY}")
    mask = samples_to_float(samples[0]).clamp(0, 1)
    for channel in samples[1:3]:  # the brightest channel, so that a red stroke is as strong as a white one
        torch.maximum(mask, samples_to_float(channel), out=mask)
    return mask.clamp_(0, 1)


def _is_stroke_layer(colours: Tensor, alpha: Tensor, stride: int, path: Path | str) -> bool:
    """Return True if the opaque part is the painted one, and False if the transparent part is.

    `colours` is [3, h, w], subsampled by `stride`; `alpha` is [H, W].
    """
    min_alpha, max_alpha = alpha.aminmax()
    if min_alpha > LEVEL_TOLERANCE:  # a stroke layer is fully transparent somewhere
        return False
    is_opaque = alpha[::stride, ::stride] > max_alpha / 2
    visible_colours = colours[:, is_opaque]
    hidden_colours = colours[:, ~is_opaque]
    opaque_fraction = is_opaque.float().mean()
    border_fraction = (torch.cat([alpha[0], alpha[-1], alpha[:, 0], alpha[:, -1]]) > max_alpha / 2).float().mean()
    has_opaque_border = border_fraction >= MIN_OPAQUE_BORDER_FRACTION
    is_visible_flat = _is_flat(visible_colours)
    is_hidden_flat = _is_flat(hidden_colours)

    if is_visible_flat and max_alpha > 0 and (max_alpha < 1 - LEVEL_TOLERANCE or border_fraction <= 0.05):
        return True  # translucent strokes, or strokes surrounded by transparency
    if is_visible_flat and is_hidden_flat:
        # Strokes, or holes in a plain image. A hole keeps the image's colour; strokes differ from an empty layer's.
        has_contrast = (_get_median_colour(visible_colours) - _get_median_colour(hidden_colours)).abs().max() > 0.1
        if not has_opaque_border and (opaque_fraction <= 0.4 or has_contrast):
            return True
        if has_opaque_border and opaque_fraction >= 0.6 and not has_contrast:
            return False
    elif max_alpha == 0 or (has_opaque_border and (opaque_fraction >= 0.5 or not (is_visible_flat or is_hidden_flat))):
        return False  # a photo with holes. Otherwise it may be a cut-out or a textured brush.
    raise UniSliderError(
        f"Mask {path} is ambiguous: the opaque or the transparent part may be the painted one. {REMEDY}"
    )


def _is_flat(colours: Tensor) -> bool:
    """Return whether a few exact colours make up nearly all of `colours` [3, N], as in brush strokes."""
    red, green, blue = float_to_samples(colours, torch.uint8).int()
    counts = (red << 16 | green << 8 | blue).unique(return_counts=True)[1]
    return bool(counts.sort(descending=True).values[:MAX_BRUSH_COLOUR_COUNT].sum() >= 0.9 * len(red))


def _get_median_colour(colours: Tensor) -> Tensor:
    return colours.median(1).values if colours.numel() else torch.zeros(3)
