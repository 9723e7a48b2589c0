"""A source image and its mask, cut into crops at the working size."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ..config.settings import Settings
from ..images.allocation import allocate_images
from ..images.geometry import MEGAPIXEL, Box, Size, compute_working_size, get_image_size, get_mask_bbox
from ..images.source_image import SourceImage
from ..images.strips import CPU, resize_in_strips
from .atlas import AtlasLayout
from .crop import Crop
from .mask_regions import add_context_margin, find_mask_regions
from .masks import WorkingMask, remove_mask_noise
from .preprocessing import flatten_alpha, resize_samples
from .validation import MASK_NOISE_FLOOR, prepare_mask


@dataclass(frozen=True, eq=False)
class Canvas:
    """All tensors are on the CPU. An atlas is the crops at the working size, packed into one image [1, 3, h, w]."""

    source: SourceImage  # never modified
    mask: Tensor | None  # the user's, [H, W]
    crops: tuple[Crop, ...]  # one per mask region; without a mask, the whole image
    min_megapixels: float | None  # see `create`
    exceeds_region_limit: bool
    restores_detail: bool
    device: torch.device  # where full-size composition runs
    edit_region: Tensor | None = None  # [1, 1, h, w]: the paste weight that `auto_mask` found
    originals: tuple[Tensor, ...] = ()  # the user's own edits, like `source.samples`, if a morph blends them whole

    @classmethod
    def create(
        cls,
        source: SourceImage,
        mask: Tensor | None,
        settings: Settings,
        min_megapixels: float | None,
        device: torch.device = CPU,
    ) -> Self:
        """`min_megapixels` is the smallest size at which the model renders a crop.

        It is None if the edit exists already: every crop then has the whole image's scale. Composition runs on
        `device` if it is CUDA.
        """
        size = get_image_size(source.samples)
        full_box = Box(0, 0, *size)

        def get_working_size(box: Box) -> Size:
            megapixels = settings.megapixels
            if min_megapixels is None:
                megapixels *= box.area / full_box.area
            elif box != full_box:
                megapixels = min(megapixels, max(min_megapixels, box.area / MEGAPIXEL))
            return compute_working_size(box.size, megapixels)

        def make_crop(box: Box, paste_box: Box) -> Crop:
            working_size = get_working_size(box)
            if mask is None:
                return Crop.create(source, None, box, paste_box, working_size)
            working_mask = WorkingMask.create(
                box.crop(mask), working_size, settings.feather, min_megapixels is not None
            )
            return Crop.create(source, working_mask, box, paste_box, working_size)

        mask = None if mask is None else prepare_mask(mask, size)
        exceeds_region_limit = False
        if mask is None:
            boxes = [(full_box, full_box)]
        elif settings.crop_to_mask:
            regions, exceeds_region_limit = find_mask_regions(mask, get_working_size)
            boxes = [(add_context_margin(region, size), region) for region in regions]
        else:
            boxes = [(full_box, get_mask_bbox(mask, MASK_NOISE_FLOOR))]
        crops = tuple(make_crop(*pair) for pair in boxes)
        device = device if device.type == "cuda" else CPU
        return cls(source, mask, crops, min_megapixels, exceeds_region_limit, settings.detail, device)

    @property
    def size(self) -> Size:
        return get_image_size(self.source.samples)

    @property
    def channel_count(self) -> int:
        return len(self.source.samples)

    @cached_property
    def atlas_layout(self) -> AtlasLayout:
        return AtlasLayout.create([get_image_size(crop.model_input) for crop in self.crops])

    @cached_property
    def model_input(self) -> Tensor:
        """The source's atlas, in sRGB."""
        return self.atlas_layout.pack([crop.model_input for crop in self.crops])

    @property
    def native_atlas(self) -> Tensor:
        """The source's atlas, in its own colour space."""
        return self.atlas_layout.pack([crop.native_image for crop in self.crops])

    def convert_to_native(self, atlas: Tensor) -> Tensor:
        """Convert an edit of `model_input` to the source's colour space, on the CPU."""
        tiles = zip(self.crops, self.atlas_layout.unpack(atlas.cpu()), strict=True)
        return self.atlas_layout.pack([crop.convert_to_native(tile) for crop, tile in tiles])

    def convert_to_srgb(self, atlas: Tensor) -> Tensor:
        transform = self.source.colour_transform
        return transform.to_srgb(atlas[0].float().cpu())[None].to(atlas.device) if transform else atlas

    @property
    def metric_box(self) -> Box:
        """The part of a frame in which distances are measured."""
        working_size = self.atlas_layout.size
        if self.edit_region is not None:
            return add_context_margin(get_mask_bbox(self.edit_region[0, 0]), working_size)
        crop = self.crops[0]
        if crop.box.size != crop.source_size or len(self.crops) > 1:
            return Box(0, 0, *working_size)
        return add_context_margin(crop.paste_box, crop.source_size).rescale(crop.source_size, working_size)

    def compute_visibility(self) -> Tensor | None:
        """Return how much of a frame shows in the result, [1, 1, h, w], or None if all of it does."""
        tiles = [crop.visibility for crop in self.crops if crop.visibility is not None]
        if not tiles:
            return self.edit_region
        visibility = self.atlas_layout.pack(tiles)
        return visibility if self.edit_region is None else visibility * self.edit_region

    def with_edit_region(self, edit_region: Tensor | None) -> Self:
        return self if edit_region is self.edit_region else replace(self, edit_region=edit_region)

    def resize_to(self, size: Size) -> Self:
        """Return the same canvas over a resized copy of the source, for previews and large batches."""
        if size == self.size:
            return self
        samples, *originals = (
            allocate_images(len(image), *size).copy_(resize_samples(image, size)[0])
            for image in (self.source.samples, *self.originals)
        )
        mask = (
            None if self.mask is None else resize_in_strips(self.mask[None], size, "bilinear", remove_mask_noise)[0, 0]
        )
        return replace(self, source=replace(self.source, samples=samples), mask=mask, originals=tuple(originals))


def preprocess_image(image: Tensor, megapixels: float) -> Tensor:
    """Convert `image` [3 or 4, H, W] to a model input [1, 3, h, w] of about `megapixels`."""
    return flatten_alpha(resize_samples(image, compute_working_size(get_image_size(image), megapixels)))
