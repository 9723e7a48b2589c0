"""Edits computed by code, with the drift of a real model. The miniature knows no local edit."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torchvision.transforms.v2.functional import InterpolationMode, affine, center_crop, pad, pil_to_tensor

from unislider_core.axes.base import Axis
from unislider_core.images.geometry import Box, get_image_size

PATCH_COLOUR = torch.tensor([0.1, 0.8, 0.2])[:, None, None]


def paint_patch(image, box, opacity=1.0):
    result = image.clone()
    box.crop(result).lerp_(PATCH_COLOUR.to(image), opacity)
    return result


def add_drift(image, shift=1.0, zoom=1.005, tint_levels=4):
    """Shift by `shift` pixels to the right, zoom, and add `tint_levels` of 255 to red while taking half from blue."""
    padded = pad(image, [16], padding_mode="edge")
    moved = affine(padded, 0, [shift, 0], zoom, [0, 0], InterpolationMode.BILINEAR)
    tint = image.new_tensor([1, 0, -0.5])[:, None, None] * tint_levels / 255
    return (center_crop(moved, list(get_image_size(image))) + tint).clamp(0, 1)


def pixelate(image, block_side):
    height, width = get_image_size(image)
    blocks = F.avg_pool2d(image, block_side, ceil_mode=True)
    return blocks.repeat_interleave(block_side, -2).repeat_interleave(block_side, -1)[..., :height, :width]


def add_vignette(image, corner_darkening):
    y, x = (torch.linspace(-1, 1, length) for length in get_image_size(image))
    return image * (1 - corner_darkening * (y[:, None] ** 2 + x**2) / 2)


def draw_wires(image, level):
    """Draw two lines across `image` [3, H, W], one pixel wide and of the grey `level`."""
    height, width = get_image_size(image)
    mask = Image.new("L", (width, height))
    ImageDraw.Draw(mask).line([(0, 0.1 * height), (width, 0.2 * height)], fill=255)
    ImageDraw.Draw(mask).line([(0, 0.9 * height), (width, 0.7 * height)], fill=255)
    return image.masked_fill(pil_to_tensor(mask) > 0, level)


def render_moving_patch(image, strength):
    """The patch moves along an arc, so the middle frames change pixels that neither end does."""
    rows = round(240 * strength * (1 - strength))
    return paint_patch(image, Box(10, 10, 40, 40).translate(rows, round(100 * strength)), min(1, 4 * strength))


@dataclass(frozen=True)
class ScriptedAxis(Axis):
    """An axis whose frame is `edit_fn(vae_reconstruction, strength)`. It runs no transformer pass."""

    edit_fn: Callable
    name = "scripted"

    def prepare_renderer(self, context, shared_latents):
        reconstruction = context.backbone.decode_latents(context.source_latents).clamp(0, 1)
        return lambda strength: self.edit_fn(reconstruction, strength)


def make_scripted_editor(editor, edit_fn):
    return replace(editor, axis=ScriptedAxis(edit_fn))
