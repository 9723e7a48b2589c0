"""Conversion between ComfyUI's batches, [B, H, W, C] and [B, H, W], and the core's [C, H, W] and [H, W] tensors."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..unislider_core.config.limits import MAX_BATCH_BYTES
from ..unislider_core.errors import UniSliderError
from ..unislider_core.images.allocation import allocate_images
from ..unislider_core.images.geometry import Size


def convert_to_channels_first(images: Tensor) -> Tensor:
    """Convert `images` [..., H, W, C] to [..., C, H, W], with grey as RGB. The core validates shape and range."""
    if images.shape[-1] < 3:
        images = images[..., [0, 0, 0, *range(1, images.shape[-1])]]
    return images.movedim(-1, -3)


def split_image_batch(images: Tensor | None) -> list[Tensor]:
    return [] if images is None else [convert_to_channels_first(_convert_to_float32(image)) for image in images]


def _convert_to_float32(image: Tensor) -> Tensor:
    converted = image.to("cpu", torch.float32)
    if image.dtype not in (torch.float16, torch.bfloat16):
        return converted
    # Restore the exact levels of an 8-bit file: Save Image truncates, and would lower half of them by one.
    quantized = (converted * 255).round_().div_(255)
    return quantized if torch.equal(quantized.to(image), image) else converted


def get_single_image(images: Tensor, remedy: str = "use UniSlider Edit for a batch") -> Tensor:
    if len(images) != 1:
        raise UniSliderError(f"image must hold 1 photo, got {len(images)}: {remedy}.")
    return split_image_batch(images)[0]


def split_mask_batch(masks: Tensor | None, image_count: int) -> list[Tensor | None]:
    """Return one mask for each of `image_count` images. A single mask applies to all of them."""
    if masks is None:
        return [None] * image_count
    masks = masks.reshape(-1, *masks.shape[-2:])
    if len(masks) not in (1, image_count):
        raise UniSliderError(f"mask must hold 1 mask or one for each of the {image_count} photos, got {len(masks)}.")
    return list(masks.expand(image_count, -1, -1))


def get_single_mask(masks: Tensor | None) -> Tensor | None:
    return split_mask_batch(masks, 1)[0]


def stack_image_batch(images: Iterable[Tensor], max_count: int) -> Tensor:
    """Copy `images` into one batch as they are generated, so that they are never in memory twice."""
    batch = torch.empty(0)
    count = 0
    for count, image in enumerate(images, 1):
        if count == 1:
            batch = allocate_images(max_count, *image.shape).movedim(1, -1)
        batch[count - 1] = image.movedim(0, -1)
    return batch[:count]


def concatenate_batches(batches: list[Tensor]) -> Tensor:
    """Return the list input `images` as one batch."""
    shapes = list(dict.fromkeys(f"{batch.shape[2]} x {batch.shape[1]} x {batch.shape[3]}" for batch in batches))
    if len(shapes) > 1:
        raise UniSliderError(f"images must have one size and channel count, got {' and '.join(shapes)}.")
    return torch.cat(batches)


def get_downscale_warnings(requested_size: Size, actual_size: Size) -> list[str]:
    """Return a warning if the limit on a batch's memory reduced its frames from `requested_size`."""
    if all(requested - actual <= 1 for requested, actual in zip(requested_size, actual_size, strict=True)):
        return []  # Animate rounds odd sides down by 1
    height, width = actual_size
    return [
        f"The frames are reduced to {width} x {height}, to keep the batch within {MAX_BATCH_BYTES / 1e9:g} GB. "
        "Pick and Save output the full size."
    ]
