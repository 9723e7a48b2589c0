"""Keyframes from a user's own edits, which any editor made at any size and in any colour space."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..canvas.canvas import Canvas
from ..canvas.drift import Drift, compute_affine_offset, resize_for_analysis, warp_affine
from ..canvas.edit_region import detect_local_region, grow_region
from ..canvas.preprocessing import BACKGROUND_LEVEL, flatten_alpha, resize_samples
from ..config.settings import Settings
from ..errors import NoChangeError, UniSliderError
from ..images.allocation import allocate_images
from ..images.geometry import MEGAPIXEL, Box, Size, box_blur, get_image_size, limit_size_to_area, resize
from ..images.icc import MatrixTransform
from ..images.source_image import SourceImage, convert_samples, float_to_samples, samples_to_float
from ..images.strips import CPU, StripResizer, split_into_strips
from ..images.warping import convert_offset_to_pixels, warp_strip

MAX_ASPECT_ERROR = 0.1
MAX_WORKING_MEGAPIXELS = 4
MIN_FULL_SIZE_SHARE = 0.8  # an edit with this share of the source's pixels has no use for the source's detail
MIN_VISIBLE_CHANGE = 1.5 / 255  # of the mean of 5 x 5 pixels
MIN_ALIGNMENT_GAIN = 1.02  # a motion is undone if it raises the correlation of the textures by this factor
ANALYSIS_PIXELS = 1024 * 1024


def check_aspect_ratios(source: SourceImage, edits: Sequence[SourceImage]) -> None:
    height, width = get_image_size(source.samples)
    for number, edit in enumerate(edits, 1):
        edit_height, edit_width = get_image_size(edit.samples)
        if abs(math.log(edit_width / edit_height * height / width)) > math.log(1 + MAX_ASPECT_ERROR):
            raise UniSliderError(
                f"Edited image {number} is {edit_width} x {edit_height} and the photo is {width} x {height}: their "
                f"aspect ratios must be within {MAX_ASPECT_ERROR:.0%}. Crop them to the same view."
            )


def prepare_keyframes(
    source: SourceImage, edits: Sequence[SourceImage], mask: Tensor | None, settings: Settings, device: torch.device
) -> tuple[Canvas, list[Tensor], Settings]:
    """Return the canvas, the atlas of each of `edits`, and `settings` with the working size resolved.

    The working size is the edits' own, and the source's detail is restored above it. An edit that is about as large as
    the source, is larger than the working size, or has alpha is blended at full size instead.
    """
    size = get_image_size(source.samples)
    edits = [_remove_opaque_alpha(edit) for edit in edits]
    edit_pixels = max(edit.samples[0].numel() for edit in edits)
    has_alpha = any(len(edit.samples) == 4 for edit in edits)
    max_pixels = min(MIN_FULL_SIZE_SHARE * math.prod(size), (settings.megapixels or MAX_WORKING_MEGAPIXELS) * MEGAPIXEL)
    is_full_size = has_alpha or edit_pixels > max_pixels
    working_pixels = min(math.prod(size), (settings.megapixels or 1) * MEGAPIXEL) if is_full_size else edit_pixels
    settings = replace(settings, megapixels=working_pixels / MEGAPIXEL)
    is_source_opaque = len(_remove_opaque_alpha(source).samples) == 3
    if has_alpha and len(source.samples) == 3:
        opaque = convert_samples(torch.ones(1, *size), source.samples.dtype)
        source = replace(source, samples=torch.cat([source.samples, opaque]))
    canvas = Canvas.create(source, mask, settings, None, device)

    analysis_size = limit_size_to_area(size, min(working_pixels, ANALYSIS_PIXELS))
    source_image = _prepare_for_analysis(source.samples, analysis_size, canvas.device)
    fitted_edits: list[Tensor] = []
    region = None
    for index, edit in enumerate(reversed(edits)):  # the full edit decides whether the edit is local
        samples = _convert_colours(edit, source)
        image = _prepare_for_analysis(samples, analysis_size, canvas.device)
        crop_motion = _compute_crop_motion(get_image_size(samples), size).to(canvas.device)
        crop_motion *= _improves_alignment(image, source_image, crop_motion)
        image = warp_affine(image, crop_motion)
        if not index and (settings.auto_mask or mask is not None):
            region = detect_local_region(source_image, image)
        drift = _estimate_drift(image, source_image, region, canvas.mask, settings)
        if region is not None and index:
            region = grow_region(region, source_image, drift.correct(image, source_image))
        drift = Drift((drift.motion + crop_motion).cpu(), drift.gain.cpu(), drift.offset.cpu())
        fitted_edits.insert(0, _apply_drift(samples, size if is_full_size else get_image_size(samples), drift))

    atlases = [_make_atlas(canvas, samples, is_source_opaque) for samples in fitted_edits]
    if region is not None and mask is None:
        canvas = canvas.with_edit_region(resize(region.cpu(), canvas.atlas_layout.size, "bilinear").clamp(0, 1))
    if is_full_size:
        dtype = source.samples.dtype
        canvas = replace(canvas, originals=tuple(convert_samples(samples, dtype) for samples in fitted_edits))
    _check_is_changed(canvas, atlases)
    return canvas, atlases, settings


def _remove_opaque_alpha(image: SourceImage) -> SourceImage:
    is_opaque = len(image.samples) == 4 and samples_to_float(image.samples[3]).amin() > 1 - 1e-4
    return replace(image, samples=image.samples[:3]) if is_opaque else image


def _convert_colours(edit: SourceImage, source: SourceImage) -> Tensor:
    """Return the samples of `edit` in the colour space of `source`, at 16 bits or more if they change."""
    first, second = edit.colour_transform, source.colour_transform
    if first is second:
        return edit.samples
    result = convert_samples(edit.samples, torch.float32 if edit.samples.is_floating_point() else torch.uint16).clone()
    for strip in split_into_strips(Box(0, 0, *get_image_size(result)), CPU):
        colours = samples_to_float(strip.crop(result)[:3])
        if isinstance(first, MatrixTransform) and isinstance(second, MatrixTransform):  # sRGB would clip the colours
            colours = first.convert(colours, second)
        else:
            colours = first.to_srgb(colours) if first else colours
            colours = second.from_srgb(colours) if second else colours
        strip.crop(result)[:3] = float_to_samples(colours, result.dtype)
    return result


def _prepare_for_analysis(samples: Tensor, size: Size, device: torch.device) -> Tensor:
    return resize_for_analysis(flatten_alpha(resize_samples(samples, size))).to(device)


def _compute_crop_motion(edit_size: Size, size: Size) -> Tensor:
    """Return the `Drift.motion` for an editor that reached its aspect ratio by a centred crop, not by stretching."""
    zoom = size[1] / size[0] * edit_size[0] / edit_size[1]
    return torch.tensor([0, 0, max(0, zoom - 1), max(0, 1 / zoom - 1)])


def _estimate_drift(
    image: Tensor, source: Tensor, region: Tensor | None, mask: Tensor | None, settings: Settings
) -> Drift:
    """Return what to undo: all drift of a local edit, the shift around a mask, and what the settings ask for."""
    is_confined = region is not None or mask is not None
    if not (is_confined or settings.align or settings.match_colour):
        return Drift(image.new_zeros(4), image.new_ones(1, 3, 1, 1), image.new_zeros(1, 3, 1, 1))
    weights = torch.ones_like(source[:, :1]) if region is None else 1 - region
    if region is None and mask is not None:
        weights -= resize(mask[None, None], get_image_size(source), "bilinear").to(source)
    drift = Drift.estimate(image, source, weights)
    return drift.select(
        motion=(is_confined or settings.align) and _improves_alignment(image, source, drift.motion, weights),
        tint=region is not None or settings.match_colour,
    )


def _improves_alignment(image: Tensor, source: Tensor, motion: Tensor, weights: Tensor | float = 1) -> bool:
    """Return whether `motion` aligns `image` with `source` better than none does."""

    def get_texture(image: Tensor) -> Tensor:
        grey = box_blur(image.mean(1, keepdim=True))
        return ((grey - box_blur(grey, 2)) * weights).flatten()

    before, after = (
        torch.cosine_similarity(get_texture(candidate), get_texture(source), 0)
        for candidate in (image, warp_affine(image, motion))
    )
    return bool(1 - before > MIN_ALIGNMENT_GAIN * (1 - after) + 1e-4)


def _apply_drift(samples: Tensor, size: Size, drift: Drift) -> Tensor:
    """Return `samples` resized to `size`, with `drift` undone."""
    if get_image_size(samples) != size:
        samples = convert_samples(resize_samples(samples, size)[0], torch.uint16)
    if not (drift.motion.any() or drift.offset.any()):
        return samples
    box = Box(0, 0, *size)
    offset = compute_affine_offset(drift.motion, limit_size_to_area(size, ANALYSIS_PIXELS))[0]
    resizer = StripResizer(convert_offset_to_pixels(offset, size), box, box, "bilinear")
    result = allocate_images(*samples.shape, dtype=torch.uint16)
    for strip in split_into_strips(box, CPU):
        colours = warp_strip(samples, strip, resizer.get_strip(strip), CPU)
        colours[:3] = drift.gain[0] * colours[:3] + drift.offset[0]
        strip.crop(result).copy_(float_to_samples(colours, torch.uint16))
    return result


def _make_atlas(canvas: Canvas, samples: Tensor, is_source_opaque: bool) -> Tensor:
    """Cut the canvas's crops from `samples`, which cover the source at any size."""
    size = get_image_size(samples)
    tiles = []
    for crop in canvas.crops:
        box = crop.box.rescale(crop.source_size, size)
        resized = resize_samples(box.crop(samples), get_image_size(crop.native_image))
        tile = flatten_alpha(resized)
        if is_source_opaque and len(samples) == 4:  # a removed background shows faintly, so that it is matched in place
            tile = ((crop.native_image + BACKGROUND_LEVEL) / 2).lerp(tile, resized[:, 3:])
        if size != crop.source_size and box.size != size:  # `box` was rounded outward to whole pixels
            scale = torch.tensor(size[::-1]) / torch.tensor(crop.source_size[::-1])
            centre, target_centre = (torch.tensor([b.left + b.right, b.top + b.bottom]) / 2 for b in (box, crop.box))
            sides, target_sides = (torch.tensor(b.size[::-1]) for b in (box, crop.box))
            motion = torch.cat([2 * (scale * target_centre - centre) / sides, scale * target_sides / sides - 1])
            tile = warp_affine(tile, motion).clamp(0, 1)
        tiles.append(tile)
    return canvas.atlas_layout.pack(tiles).half()


def _check_is_changed(canvas: Canvas, atlases: Sequence[Tensor]) -> None:
    visibility = canvas.compute_visibility()
    change = box_blur(atlases[-1] - canvas.native_atlas, 2).abs() * (1 if visibility is None else visibility)
    if change.max() < MIN_VISIBLE_CHANGE:
        location = "" if canvas.mask is None else " inside the mask"
        raise NoChangeError(f"The photo and the edited image are identical{location}: pass the edit as the second.")
