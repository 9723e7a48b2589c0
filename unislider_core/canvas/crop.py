"""One part of a source image that the model renders, at the working size."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ..images.geometry import Box, Size, get_image_size
from ..images.source_image import SourceImage
from ..images.warping import warp_image
from .detail import DetailRestorer
from .gamut import GamutMapping
from .masks import WorkingMask
from .preprocessing import flatten_alpha, get_alpha, resize_samples


@dataclass(frozen=True, eq=False)
class Crop:
    source_size: Size  # of the image that `box` and `paste_box` refer to
    box: Box  # what the model sees
    paste_box: Box  # the part of `box` that a frame may change
    native_image: Tensor  # [1, 3, h, w]: `box` at the working size, in the source's colour space
    gamut_mapping: GamutMapping | None  # None for an sRGB source
    working_mask: WorkingMask | None
    visibility: Tensor | None  # [1, 1, h, w]: how much of a frame shows through the mask and alpha; None is all

    @classmethod
    def create(
        cls, source: SourceImage, working_mask: WorkingMask | None, box: Box, paste_box: Box, working_size: Size
    ) -> Self:
        resized = resize_samples(box.crop(source.samples), working_size)
        native_image = flatten_alpha(resized)
        visibility = get_alpha(resized)
        if working_mask:
            visibility = working_mask.paste_weight if visibility is None else working_mask.paste_weight * visibility
        mapping = GamutMapping.create(native_image, source.colour_transform) if source.colour_transform else None
        return cls(get_image_size(source.samples), box, paste_box, native_image, mapping, working_mask, visibility)

    @property
    def model_input(self) -> Tensor:
        """[1, 3, h, w] in sRGB."""
        return self.gamut_mapping.srgb_image if self.gamut_mapping else self.native_image

    def estimate_detail_transfer(self, frame: Tensor, source_offset: Tensor | None) -> Tensor:
        """Return how `frame` transforms the source's detail, which `source_offset` moves to its place in `frame`."""
        if source_offset is None and frame.is_cpu:
            return self._detail_restorer.estimate_transfer(frame)
        base = warp_image(self.native_image.to(frame.device), source_offset)
        weights = None if self.visibility is None else self.visibility.to(frame.device)
        return DetailRestorer.create(base, weights).estimate_transfer(frame)

    def convert_to_native(self, frame: Tensor) -> Tensor:
        """Convert an edit of `model_input` to the source's colour space."""
        return self.gamut_mapping.convert_frame(frame.to("cpu", torch.float32)) if self.gamut_mapping else frame

    @cached_property
    def _detail_restorer(self) -> DetailRestorer:
        """Only the CPU's is cached, so that a slider holds no GPU memory."""
        return DetailRestorer.create(self.native_image, self.visibility)
