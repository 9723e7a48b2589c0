"""`auto_mask`: the classification of an edit as local or global, and the region that a local edit changes."""

import math
from dataclasses import replace

import scipy
import torch
from torch import Tensor

from ..errors import UniSliderError
from ..images.geometry import box_blur, get_image_size, resize
from .drift import Drift, resize_for_analysis
from .validation import prepare_image

# Hysteresis thresholds (low, high). A pixel has changed if it is above a low threshold, and connected to a pixel
# above a high one. Colour differences are in 0..1, and the texture difference is relative.
FINE_COLOUR_THRESHOLDS = (0.05, 0.1)
COARSE_COLOUR_THRESHOLDS = (0.025, 0.06)
TEXTURE_THRESHOLDS = (0.2, 0.35)
TEXTURE_NOISE_FLOOR = 0.004

# Lengths as fractions of the geometric mean of the image's sides.
COARSE_BLUR_RADIUS = 0.01
REGION_MARGIN = 0.015
REGION_FEATHER = 0.03

MIN_COVERED_WEIGHT = 0.9  # a region grows over a changed pixel to which it gives less weight

# An edit past any of these limits is global.
MAX_REGION_COVERAGE = 0.5  # mean of the soft region
MAX_DRIFT_MOTION = 0.035  # see `estimate_motion`
MAX_DRIFT_TINT = 6.5 / 255  # mean absolute difference of any channel outside the region
MIN_REGION_CONTRAST = 6  # RMS difference inside the region over that outside


@torch.no_grad()
def detect_edit_region(source: Tensor, edit: Tensor) -> Tensor | None:
    """Find the region that a local edit changed.

    An edit is local if it changes a region and leaves the rest within the model's usual drift. An ambiguous edit is
    global, so that a faint tint that was requested is kept.

    Args:
        source: The image before the edit, [3, H, W] in 0..1.
        edit: The image after the edit, of the same size.

    Returns:
        A float32 mask [H, W] on the CPU that is 1 on the change and a margin around it, and fades to 0 beyond. None
        if the edit is global or changes nothing.

    Raises:
        UniSliderError: If an image has an invalid shape or range, or the sizes differ.
    """
    source = prepare_image(source, "source")
    edit = prepare_image(edit, "edit")
    if get_image_size(source) != get_image_size(edit):
        raise UniSliderError(f"edit must have the size of source, {list(source.shape)}, got {list(edit.shape)}.")
    region = detect_local_region(source[None, :3], edit[None, :3])
    return None if region is None else region[0, 0]


def detect_local_region(source: Tensor, edit: Tensor) -> Tensor | None:
    """`detect_edit_region` for validated images [1, 3, H, W]. The result is [1, 1, H, W], on their device."""
    size = get_image_size(source)
    source, edit = (resize_for_analysis(image) for image in (source, edit))
    outside = torch.ones_like(source[:, :1])
    for _ in range(2):  # the second fit excludes the region that the first one found
        drift = Drift.estimate(edit, source, outside)
        changed = _find_changed_pixels(source, drift.correct(edit, source))
        if not changed.any():
            return None
        region = _make_soft_region(changed).to(source.device)
        if region.mean() > MAX_REGION_COVERAGE:
            return None
        outside = 1 - region

    motion_only = replace(drift, gain=torch.ones_like(drift.gain), offset=torch.zeros_like(drift.offset))
    difference = motion_only.correct(edit, source) - source
    if drift.motion.abs().max() > MAX_DRIFT_MOTION or not _is_confined(difference, region):
        return None
    return resize(region, size, "bilinear").clamp(0, 1)


def grow_region(region: Tensor, source: Tensor, frame: Tensor) -> Tensor:
    """Extend `region` over what the drift-corrected `frame` changed outside it. If nothing, return `region` itself."""
    changed = _find_changed_pixels(resize_for_analysis(source), resize_for_analysis(frame))
    changed &= resize_for_analysis(region)[0, 0].cpu() < MIN_COVERED_WEIGHT
    if not changed.any():
        return region
    addition = resize(_make_soft_region(changed).to(region.device), get_image_size(region), "bilinear")
    return torch.maximum(region, addition.clamp(0, 1))


def _make_soft_region(changed: Tensor) -> Tensor:
    """Fill the holes of the boolean `changed` [H, W], add the margin and feather, and return [1, 1, H, W]."""
    unchanged = ~scipy.ndimage.binary_fill_holes(changed.numpy())
    distance = scipy.ndimage.distance_transform_edt(unchanged) / math.sqrt(changed.numel())
    ramp = torch.from_numpy((1 - (distance - REGION_MARGIN) / REGION_FEATHER).clip(0, 1).astype("float32"))
    return (ramp * ramp * (3 - 2 * ramp))[None, None]


def _is_confined(difference: Tensor, region: Tensor) -> bool:
    """Return whether `difference` outside `region` is no more than a drift's tint, and minor beside the inside."""
    difference = _blur_twice(difference, 1)
    outside = 1 - region
    outside_tint = (difference.abs() * outside).sum((2, 3)) / outside.sum()
    inside_energy, outside_energy = ((difference.square() * weights).sum() for weights in (region, outside))
    return bool(
        outside_tint.max() <= MAX_DRIFT_TINT
        and inside_energy >= outside_energy
        and inside_energy / region.sum() >= MIN_REGION_CONTRAST**2 * outside_energy / outside.sum()
    )


def _find_changed_pixels(source: Tensor, frame: Tensor) -> Tensor:
    """Return a boolean [H, W] on the CPU.

    The fine difference finds small objects, the coarse one faint shadows, and the texture difference smoothing or
    grain, which leave the mean colour unchanged.
    """
    coarse_radius = max(2, round(COARSE_BLUR_RADIUS * math.sqrt(source[0, 0].numel())))
    difference = frame - source
    source_texture, frame_texture = (_measure_texture(image, coarse_radius) for image in (source, frame))
    texture_scale = torch.maximum(source_texture, frame_texture) + TEXTURE_NOISE_FLOOR
    scores = torch.cat(
        [
            _blur_twice(difference, 1).abs().amax(1),
            _blur_twice(difference, coarse_radius).abs().amax(1),
            ((frame_texture - source_texture).abs() / texture_scale)[0],
        ]
    ).cpu()
    low, high = torch.tensor([FINE_COLOUR_THRESHOLDS, COARSE_COLOUR_THRESHOLDS, TEXTURE_THRESHOLDS]).T[..., None, None]
    seeds = (scores > high).any(0).numpy()
    candidates = (scores > low).any(0).numpy()
    return torch.from_numpy(scipy.ndimage.binary_propagation(seeds, mask=candidates))


def _measure_texture(image: Tensor, radius: int) -> Tensor:
    """The local amplitude of a band that excludes the finest detail, which any subpixel shift attenuates."""
    grey = box_blur(image.mean(1, keepdim=True))
    return _blur_twice((grey - box_blur(grey, 2)).abs(), radius)


def _blur_twice(image: Tensor, radius: int) -> Tensor:
    return box_blur(box_blur(image, radius), radius)
