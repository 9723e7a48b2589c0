"""`auto_mask`: the classification of an edit as local or global, and the region that a local edit changes."""

import math
from itertools import combinations_with_replacement

import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UniSliderError
from ..images.geometry import box_blur, get_image_size, resize
from .drift import Drift, resize_for_analysis
from .gamut import compute_chroma
from .validation import prepare_image

# Hysteresis thresholds (low, high). A pixel has changed if it is above a low threshold, and connected to a pixel
# above a high one. Colour differences are in 0..1, and the texture difference is relative.
FINE_COLOUR_THRESHOLDS = (0.05, 0.1)
COARSE_COLOUR_THRESHOLDS = (0.025, 0.06)
TEXTURE_THRESHOLDS = (0.2, 0.35)
TEXTURE_NOISE_FLOOR = 0.004

# A pixel is on a line if the energy of the difference, over that of the frame, far exceeds the image's typical ratio.
LINE_THRESHOLD_FACTOR = 8
MIN_LINE_THRESHOLD = 0.02
LINE_NOISE_VARIANCE = 2e-5

# A change below the high thresholds counts if it has this share of the image's pixels.
MIN_FAINT_AREA = 0.003
MIN_LINE_AREA = 0.0003

# Lengths as fractions of the geometric mean of the image's sides.
COARSE_BLUR_RADIUS = 0.01
REGION_MARGIN = 0.015
REGION_FEATHER = 0.03

MIN_COVERED_WEIGHT = 0.9  # a region grows over a changed pixel to which it gives less weight

# An edit past any of these limits is global.
MAX_REGION_COVERAGE = 0.5  # mean of the soft region
MAX_DRIFT_MOTION = 0.035  # see `Drift.motion`
MAX_DRIFT_TINT = 5 / 255  # mean absolute difference of any channel outside the region
MIN_REGION_CONTRAST = 6  # RMS difference inside the region over that outside
MAX_DRIFT_CONTRAST = 0.07  # relative changes outside the region
MAX_DRIFT_SATURATION = 0.12
MAX_DRIFT_SHADING = 0.08  # between the brightest and darkest part of a vignette or gradient
MAX_DRIFT_GRAIN = 0.04
MIN_VISIBLE_CHANGE = 0.5 / 255  # a change of contrast or saturation with a smaller mean effect does not count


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
    source_grain, edit_grain = (_measure_grain(image) for image in (source, edit))  # downscaling would remove it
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

    difference = drift.select(motion=True, tint=False).correct(edit, source) - source
    is_global = (
        (drift.motion.abs().max() > MAX_DRIFT_MOTION)
        | ~_is_confined(difference, region)
        | _has_colour_grade(source, difference, outside)
        | _has_added_grain(source_grain, edit_grain, outside)
    )
    return None if is_global else resize(region, size, "bilinear").clamp(0, 1)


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


def _is_confined(difference: Tensor, region: Tensor) -> Tensor:
    """Return whether `difference` outside `region` is no more than a drift's tint, and minor beside the inside."""
    difference = _blur_twice(difference, 1)
    outside = 1 - region
    outside_tint = (difference.abs() * outside).sum((2, 3)) / outside.sum()
    inside_energy, outside_energy = ((difference.square() * weights).sum() for weights in (region, outside))
    return (
        (outside_tint.max() <= MAX_DRIFT_TINT)
        & (inside_energy >= outside_energy)
        & (inside_energy / region.sum() >= MIN_REGION_CONTRAST**2 * outside_energy / outside.sum())
    )


def _has_colour_grade(source: Tensor, difference: Tensor, outside: Tensor) -> Tensor:
    """Return whether `difference` changes the contrast, saturation or shading of `outside` by more than a drift."""
    source, difference, weights = (F.avg_pool2d(image, 4) for image in (source, difference, outside))
    weights = weights / weights.sum()
    chroma = compute_chroma(source)
    saturation = (weights * chroma * difference).sum() / (weights * chroma**2).sum().clamp_min(1e-9)

    grey = source.mean(1, keepdim=True)
    centred_grey = grey - (weights * grey).sum()
    axes = (torch.linspace(-1, 1, length, device=grey.device) for length in get_image_size(grey))
    y, x = torch.meshgrid(*axes, indexing="ij")
    gain_fields = torch.stack([x, y, x**2 - 1 / 3, y**2 - 1 / 3])
    regressors = torch.cat([torch.ones_like(grey), centred_grey, gain_fields * grey], dim=1)[0].flatten(1)
    weighted = regressors * weights.flatten()
    inverse = torch.linalg.inv_ex(weighted @ regressors.T + 1e-5 * torch.eye(6, device=grey.device)).inverse
    coefficients = inverse @ (weighted @ difference.mean(1).flatten())
    shading = coefficients[2:] @ gain_fields.flatten(1)

    def exceeds_drift(change: Tensor, limit: float, signal: Tensor) -> Tensor:
        mean_effect = (weights * change * signal).abs().mean(1).sum()
        return (change.abs() > limit) & (mean_effect > MIN_VISIBLE_CHANGE)

    return (
        exceeds_drift(coefficients[1], MAX_DRIFT_CONTRAST, centred_grey)
        | exceeds_drift(saturation, MAX_DRIFT_SATURATION, chroma)
        | exceeds_drift(shading.max() - shading.min(), MAX_DRIFT_SHADING, grey)
    )


def _has_added_grain(source_grain: Tensor, edit_grain: Tensor, outside: Tensor) -> Tensor:
    """Compare two results of `_measure_grain` in `outside`, mainly where the source is smooth and grain shows."""
    weights = resize(outside, get_image_size(source_grain), "bilinear") / source_grain**2
    return (weights * (edit_grain / source_grain).log()).sum() / weights.sum() > math.log1p(MAX_DRIFT_GRAIN)


def _measure_grain(image: Tensor) -> Tensor:
    """The RMS amplitude of the finest band in each cell of 8 x 8 pixels, with a floor of one 8-bit level."""
    grey = image.mean(1, keepdim=True)
    return (F.avg_pool2d((grey - box_blur(grey)).square(), 8, ceil_mode=True) + (1 / 255) ** 2).sqrt()


def _find_changed_pixels(source: Tensor, frame: Tensor) -> Tensor:
    """Return a boolean [H, W] on the CPU.

    The fine difference finds small objects, the coarse one faint shadows, the texture difference smoothing or grain,
    which leave the mean colour unchanged, and the line score wires and scratches.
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
            _compute_line_score(difference, frame)[0],
        ]
    ).cpu()
    scores, line_score = scores[:3], scores[3]
    low, high = torch.tensor([FINE_COLOUR_THRESHOLDS, COARSE_COLOUR_THRESHOLDS, TEXTURE_THRESHOLDS]).T[..., None, None]
    candidates = scores > low
    seeds = (scores > high).any(0) | _select_large_components(candidates[1], MIN_FAINT_AREA)
    changed = scipy.ndimage.binary_propagation(seeds.numpy(), mask=candidates.any(0).numpy())
    return torch.from_numpy(changed) | _select_large_components(line_score > 1, MIN_LINE_AREA)


def _compute_line_score(difference: Tensor, frame: Tensor) -> Tensor:
    """Return [1, 1, H, W], above 1 where the fine band of `difference` exceeds the model's noise on such texture."""
    difference_band, frame_band = (image - box_blur(image) for image in (difference, frame))
    difference_energy, covariance, frame_energy = (
        box_blur((first * second).mean(1, keepdim=True))
        for first, second in combinations_with_replacement((difference_band, frame_band), 2)
    )
    frame_energy = box_blur(frame_energy)
    noise_scale = frame_energy + LINE_NOISE_VARIANCE
    weights = frame_energy / noise_scale + 1e-6
    typical_ratio = ((weights * (difference_energy / noise_scale + 1e-3).log()).sum() / weights.sum()).exp()
    threshold = (LINE_THRESHOLD_FACTOR * typical_ratio).clamp_min(MIN_LINE_THRESHOLD) * noise_scale
    resampling_energy = box_blur(covariance).clamp_max(0) ** 2 / noise_scale  # the frame's own texture, attenuated
    return difference_energy / (threshold + LINE_THRESHOLD_FACTOR * resampling_energy)


def _select_large_components(mask: Tensor, min_area: float) -> Tensor:
    """Keep the components of the boolean `mask` [H, W] with at least `min_area` of all pixels. They span small gaps."""
    labels = torch.from_numpy(scipy.ndimage.label(scipy.ndimage.maximum_filter(mask.numpy(), 5))[0])
    pixel_counts = labels[mask].bincount(minlength=int(labels.max()) + 1)
    return mask & (pixel_counts >= min_area * mask.numel())[labels]


def _measure_texture(image: Tensor, radius: int) -> Tensor:
    """The local amplitude of a band that excludes the finest detail, which any subpixel shift attenuates."""
    grey = box_blur(image.mean(1, keepdim=True))
    return _blur_twice((grey - box_blur(grey, 2)).abs(), radius)


def _blur_twice(image: Tensor, radius: int) -> Tensor:
    return box_blur(box_blur(image, radius), radius)
