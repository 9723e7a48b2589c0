"""The mapping from a source image and mask to the model's inputs, and from its frames back to full size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ..config.settings import Settings
from ..images.allocation import allocate_images
from ..images.geometry import MEGAPIXEL, Box, Size, box_blur, compute_working_size, get_image_size, get_mask_bbox
from ..images.source_image import SourceImage, float_to_samples
from ..images.strips import resize_in_strips
from .atlas import AtlasLayout
from .composition import CropCompositor
from .crop import Crop
from .mask_regions import MAX_MASK_REGIONS, add_context_margin, find_mask_regions
from .masks import remove_mask_noise
from .preprocessing import flatten_alpha, resize_samples
from .validation import MASK_NOISE_FLOOR, prepare_mask

CPU = torch.device("cpu")
CHANGE_MASK_RANGE = (0.03, 0.07)  # the differences from the source at which the change mask is 0 and 1


@dataclass(frozen=True, eq=False)
class Canvas:
    """All tensors are on the CPU. A frame is an edit of `model_input`, [1, 3, h, w] in sRGB."""

    source: SourceImage  # never modified
    mask: Tensor | None  # the user's, [H, W]
    crops: tuple[Crop, ...]  # one per mask region; without a mask, the whole image
    exceeds_region_limit: bool
    restores_detail: bool
    device: torch.device  # where full-size composition runs
    edit_region: Tensor | None = None  # [1, 1, h, w]: the paste weight that `auto_mask` found
    reuses_compositors: bool = False  # see `prepare_batch`

    @classmethod
    def create(
        cls,
        source: SourceImage,
        mask: Tensor | None,
        settings: Settings,
        min_megapixels: float,
        device: torch.device = CPU,
    ) -> Self:
        """`min_megapixels` is the smallest working size of a crop. Composition runs on `device` if it is CUDA."""
        size = get_image_size(source.samples)
        full_box = Box(0, 0, *size)

        def get_working_size(box: Box) -> Size:
            megapixels = settings.megapixels
            if box != full_box:
                megapixels = min(megapixels, max(min_megapixels, box.area / MEGAPIXEL))
            return compute_working_size(box.size, megapixels)

        mask = None if mask is None else prepare_mask(mask, size)
        exceeds_region_limit = False
        if mask is None:
            boxes = [(full_box, full_box)]
        elif settings.crop_to_mask:
            regions, exceeds_region_limit = find_mask_regions(mask, get_working_size)
            boxes = [(add_context_margin(region, size), region) for region in regions]
        else:
            boxes = [(full_box, get_mask_bbox(mask, MASK_NOISE_FLOOR))]
        crops = tuple(
            Crop.create(source, mask, box, paste_box, get_working_size(box), settings.feather)
            for box, paste_box in boxes
        )
        return cls(source, mask, crops, exceeds_region_limit, settings.detail, device if device.type == "cuda" else CPU)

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
        """The crops at the working size, packed by `atlas_layout`."""
        return self.atlas_layout.pack([crop.model_input for crop in self.crops])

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

    def collect_notes(self) -> Iterator[str]:
        """Yield what the user should know about how the edit was confined."""
        if self.edit_region is not None:
            coverage = max(0.01, float(self.edit_region.gt(0).float().mean()))
            yield (
                f"The edit is local, so auto_mask confined it to {coverage:.0%} of the image. "
                "Turn auto_mask off to keep the model's whole frame."
            )
        if self.exceeds_region_limit:
            yield (
                f"The mask is past the limit of {MAX_MASK_REGIONS} separate regions, so some share a crop "
                "at a lower resolution, which weakens the edit of a small one. Edit them in several passes."
            )

    def with_edit_region(self, edit_region: Tensor | None) -> Self:
        return self if edit_region is self.edit_region else replace(self, edit_region=edit_region)

    def resize_to(self, size: Size) -> Self:
        """Return the same canvas over a resized copy of the source, for previews and large batches."""
        if size == self.size:
            return self
        samples = allocate_images(self.channel_count, *size).copy_(resize_samples(self.source.samples, size)[0])
        source = replace(self.source, samples=samples)
        mask = (
            None if self.mask is None else resize_in_strips(self.mask[None], size, "bilinear", remove_mask_noise)[0, 0]
        )
        return replace(self, source=source, mask=mask)

    def prepare_batch(self, size: Size) -> Self:
        """Return a canvas for many frames at `size`. It keeps what they share on `device`, so do not store it."""
        return replace(self.resize_to(size), reuses_compositors=True)

    def compose(self, frame: Tensor) -> Tensor:
        """Return `compose_image(frame)` as a float32 sRGB tensor [3 or 4, H, W]."""
        image = self.compose_image(frame)
        is_float_srgb = image.samples.is_floating_point() and not image.colour_transform
        return image.samples if is_float_srgb else image.to_srgb()

    def compose_image(self, frame: Tensor) -> SourceImage:
        """Paste `frame` onto a copy of the source, keeping its bit depth, colour space and metadata.

        Alpha, and the samples where the paste weight is 0, are the source's own.
        """
        source_samples = self.source.samples
        samples = allocate_images(*source_samples.shape, dtype=source_samples.dtype).copy_(source_samples)
        for compositor, tile in self._pair_compositors_with_tiles(frame):
            for strip, colours in compositor.compose_frame(tile, self.restores_detail):
                _store_colours(strip.crop(samples)[:3], colours)
        return replace(self.source, samples=samples)

    def compute_change_mask(self, frame: Tensor) -> Tensor:
        """Return [H, W]: 0 where `frame` differs from the source by noise alone, rising to 1 where it is visible."""
        low, high = CHANGE_MASK_RANGE
        difference = box_blur((frame - self.model_input).abs().amax(1, keepdim=True), 2)
        result = torch.zeros(self.size)
        for compositor, tile in self._pair_compositors_with_tiles(((difference - low) / (high - low)).clamp(0, 1)):
            for strip, values in compositor.compose_mask(tile):
                strip.crop(result).copy_(values)
        return result

    def _pair_compositors_with_tiles(self, atlas: Tensor) -> Iterator[tuple[CropCompositor, Tensor]]:
        compositors = self._cached_compositors if self.reuses_compositors else map(self._make_compositor, self.crops)
        return zip(compositors, self.atlas_layout.unpack(atlas), strict=True)

    @cached_property
    def _cached_compositors(self) -> list[CropCompositor]:
        return list(map(self._make_compositor, self.crops))

    def _make_compositor(self, crop: Crop) -> CropCompositor:
        return CropCompositor(crop, self.source.samples, self.mask, self.edit_region, self.device)


def preprocess_image(image: Tensor, megapixels: float) -> Tensor:
    """Convert `image` [3 or 4, H, W] to a model input [1, 3, h, w] of about `megapixels`."""
    return flatten_alpha(resize_samples(image, compute_working_size(get_image_size(image), megapixels)))


def _store_colours(target: Tensor, colours: Tensor) -> None:
    """Copy float32 `colours` [3, H, W] into the samples `target`, whose channels may be interleaved."""
    if not target.is_floating_point():
        colours = float_to_samples(colours, target.dtype)
    if colours.device == CPU:  # a copy with an inner loop of 3 is several times slower
        for target_channel, channel in zip(target, colours, strict=True):
            target_channel.copy_(channel)
    else:  # the device interleaves
        target.copy_(torch.empty_like(target, device=colours.device).copy_(colours))
