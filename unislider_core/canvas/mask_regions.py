"""The grouping of a mask's connected components into regions, each of which is rendered in its own crop."""

import math
from collections.abc import Callable
from functools import cache
from itertools import combinations
from typing import NamedTuple

import scipy
import torch.nn.functional as F
from torch import Tensor

from ..images.geometry import PIXELS_PER_TOKEN_SIDE, Box, Size, get_image_size, get_mask_bbox
from .validation import MASK_NOISE_FLOOR

MAX_MASK_REGIONS = 16  # each costs a full set of transformer passes
CONTEXT_MARGIN = 0.15  # of a region's longer side
MAX_GRID_SIDE = 512  # components are labelled on a grid of at most this many cells per side
BINS_PER_SIDE = 8  # more components than bins are first merged by bin, which bounds the pairwise search

# Components share a crop if each keeps either this side length at the working size, or this fraction of the
# resolution that it would have alone. Two eyes are then edited together, and two distant blemishes apart.
SUFFICIENT_WORKING_SIDE = 8 * PIXELS_PER_TOKEN_SIDE
SUFFICIENT_RELATIVE_SCALE = 0.75


class _Region(NamedTuple):
    box: Box
    min_scale: float  # working pixels per source pixel that its most demanding component needs


def add_context_margin(box: Box, image_size: Size) -> Box:
    """Pad `box` so that the model sees what surrounds it."""
    return box.pad(max(PIXELS_PER_TOKEN_SIDE, round(CONTEXT_MARGIN * max(box.size))), image_size)


def find_mask_regions(mask: Tensor, get_working_size: Callable[[Box], Size]) -> tuple[list[Box], bool]:
    """Return the bounding boxes of at most `MAX_MASK_REGIONS` regions of `mask` [H, W], from top to bottom.

    No box intersects the context margin of another. `get_working_size` gives the size at which a crop is rendered.
    The second result is whether the limit made regions share a crop that would otherwise have their own.
    """
    size = get_image_size(mask)

    def compute_scale(box: Box) -> float:
        crop_box = add_context_margin(box, size)
        return math.sqrt(math.prod(get_working_size(crop_box)) / crop_box.area)

    @cache
    def compute_merge_score(pair: tuple[_Region, _Region]) -> float:
        """At least 1 if the pair should share a crop."""
        first, second = (region.box for region in pair)
        if add_context_margin(first, size).intersects(second) or add_context_margin(second, size).intersects(first):
            return math.inf
        return compute_scale(first.union(second)) / max(region.min_scale for region in pair)

    regions = [
        _Region(box, min(SUFFICIENT_RELATIVE_SCALE * compute_scale(box), SUFFICIENT_WORKING_SIDE / math.sqrt(box.area)))
        for box in _find_component_boxes(mask)
    ]
    exceeds_limit = False
    while len(regions) > 1:
        first, second = max(combinations(regions, 2), key=compute_merge_score)
        if compute_merge_score((first, second)) < 1:
            if len(regions) <= MAX_MASK_REGIONS:
                break
            exceeds_limit = True
        regions.remove(first)
        regions.remove(second)
        regions.append(_Region(first.box.union(second.box), max(first.min_scale, second.min_scale)))
    boxes = (get_mask_bbox(box.crop(mask), MASK_NOISE_FLOOR).translate(box.top, box.left) for box, _ in regions)
    return sorted(boxes), exceeds_limit


def _find_component_boxes(mask: Tensor) -> list[Box]:
    size = get_image_size(mask)
    cell_side = math.ceil(max(size) / MAX_GRID_SIDE)
    grid = F.max_pool2d(mask[None], cell_side, ceil_mode=True)
    labels, _ = scipy.ndimage.label(grid[0].gt(MASK_NOISE_FLOOR).numpy(), [[1, 1, 1]] * 3)
    boxes = [
        Box(*(cell_side * index for index in (rows.start, columns.start, rows.stop, columns.stop))).pad(0, size)
        for rows, columns in filter(None, scipy.ndimage.find_objects(labels))
    ]
    if len(boxes) <= BINS_PER_SIDE**2:
        return boxes
    bins: dict[tuple[int, int], Box] = {}
    for box in boxes:
        key = (box.top * BINS_PER_SIDE // size[0], box.left * BINS_PER_SIDE // size[1])
        bins[key] = box.union(bins.get(key, box))
    return list(bins.values())
