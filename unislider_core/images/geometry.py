"""Image sizes, bounding boxes and resampling."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from ..config.limits import MAX_BATCH_BYTES

MEGAPIXEL = 1024 * 1024  # ComfyUI's definition
PIXELS_PER_TOKEN_SIDE = 16
MIN_WORKING_SIDE = 64  # pixels

type Size = tuple[int, int]  # height, width


class Box(NamedTuple):
    """A rectangle of pixels. `bottom` and `right` are exclusive."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def size(self) -> Size:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return math.prod(self.size)

    def crop(self, image: Tensor) -> Tensor:
        """Return the view of `image` [..., H, W] inside this box."""
        return image[..., self.top : self.bottom, self.left : self.right]

    def rescale(self, old_size: Size, new_size: Size) -> "Box":
        """Return the smallest box that covers this one after the image is resized from `old_size` to `new_size`."""
        return Box(
            math.floor(self.top * new_size[0] / old_size[0]),
            math.floor(self.left * new_size[1] / old_size[1]),
            math.ceil(self.bottom * new_size[0] / old_size[0]),
            math.ceil(self.right * new_size[1] / old_size[1]),
        )

    def translate(self, rows: int, columns: int) -> "Box":
        return Box(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def pad(self, margin: int, image_size: Size) -> "Box":
        """Grow by `margin` pixels on each side, clipped to `image_size`."""
        return Box(
            max(0, self.top - margin),
            max(0, self.left - margin),
            min(image_size[0], self.bottom + margin),
            min(image_size[1], self.right + margin),
        )

    def union(self, other: "Box") -> "Box":
        return Box(
            min(self.top, other.top),
            min(self.left, other.left),
            max(self.bottom, other.bottom),
            max(self.right, other.right),
        )

    def intersects(self, other: "Box") -> bool:
        rows_overlap = self.top < other.bottom and other.top < self.bottom
        return rows_overlap and self.left < other.right and other.left < self.right


def get_image_size(image: Tensor) -> Size:
    return image.shape[-2], image.shape[-1]


def compute_working_size(size: Size, megapixels: float) -> Size:
    """Scale `size` to `megapixels`, and round each side to whole tokens and at least `MIN_WORKING_SIDE`."""
    scale = math.sqrt(megapixels * MEGAPIXEL / math.prod(size))
    height, width = (
        max(MIN_WORKING_SIDE, PIXELS_PER_TOKEN_SIDE * round(side * scale / PIXELS_PER_TOKEN_SIDE)) for side in size
    )
    return height, width


def limit_size_to_area(size: Size, max_pixels: float) -> Size:
    """Scale `size` down to at most `max_pixels`, keeping its aspect ratio."""
    scale = min(1, math.sqrt(max_pixels / math.prod(size)))
    return max(1, int(size[0] * scale)), max(1, int(size[1] * scale))


def limit_frame_size_for_batch(size: Size, frame_count: int, channels: int = 3) -> Size:
    """Scale `size` down until `frame_count` float32 frames fit in `MAX_BATCH_BYTES`."""
    return limit_size_to_area(size, MAX_BATCH_BYTES / (4 * channels * frame_count))


def get_mask_bbox(mask: Tensor, threshold: float = 0) -> Box:
    """Return the bounding box of the values of `mask` [H, W] above `threshold`. There must be at least one."""
    rows, columns = ((mask.amax(dim) > threshold).nonzero().flatten() for dim in (1, 0))
    return Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)


def resize(image: Tensor, size: Sequence[int], mode: str = "bicubic") -> Tensor:
    """Resize `image` [B, C, H, W] with antialiasing and aligned pixel centres. An equal size returns `image` itself."""
    if get_image_size(image) == tuple(size):
        return image
    if image.is_mps and mode == "bicubic":  # torch 2.7 has no antialiased bicubic kernel there
        return resize(image.cpu(), size).to(image.device)
    is_downscale = image.shape[2] > size[0] or image.shape[3] > size[1]
    return F.interpolate(image, tuple(size), mode=mode, antialias=is_downscale or mode == "bicubic")


def box_blur(image: Tensor, radius: int = 1) -> Tensor:
    """Average `image` [B, C, H, W] over a square window of side 2 * `radius` + 1, with replicate padding."""
    height, width = get_image_size(image)
    window = 2 * radius + 1
    padded = F.pad(image, [radius] * 4, mode="replicate")
    rows = padded[:, :, :height].clone()
    for offset in range(1, window):
        rows += padded[:, :, offset : offset + height]
    total = rows[..., :width].clone()
    for offset in range(1, window):
        total += rows[..., offset : offset + width]
    return total.div_(window**2)


def dilate(mask: Tensor, radius: int) -> Tensor:
    """Take the maximum of `mask` [B, C, H, W] over a square window of side 2 * `radius` + 1."""
    return F.max_pool2d(mask, 2 * radius + 1, stride=1, padding=radius)
