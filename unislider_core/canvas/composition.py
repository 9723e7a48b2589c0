"""Full-size composition of one crop, strip by strip, in the source's own colour space."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from ..images.geometry import Box, get_image_size, get_mask_bbox
from ..images.source_image import samples_to_float
from ..images.strips import ResizeMode, StripResizer, split_into_strips
from .crop import Crop
from .detail import DetailRestorer, add_detail_
from .masks import compute_paste_weight, remove_mask_noise


class CropCompositor:
    """Upscales working-size images of `crop` onto `samples` [3 or 4, H, W], visiting only the box that may change.

    `samples` and `mask` [H, W] may be a resized copy of the image that `crop` was made from. `edit_region`
    [1, 1, h, w] is the paste weight when there is no mask. Memory on `device` grows with the width of the image
    times the working height.
    """

    def __init__(
        self, crop: Crop, samples: Tensor, mask: Tensor | None, edit_region: Tensor | None, device: torch.device
    ) -> None:
        self._crop = crop
        self._samples = samples
        self._mask = mask
        self._device = device
        size = get_image_size(samples)
        self._box = crop.box.rescale(crop.source_size, size)
        self._paste_box = crop.paste_box.rescale(crop.source_size, size)
        self._weight_resizers: list[StripResizer] = []
        if crop.working_mask:
            weights = (crop.working_mask.latent_mask, crop.working_mask.feather_weights)
            self._weight_resizers = [self._make_resizer(weight[0], "bilinear") for weight in weights]
        elif edit_region is not None:
            working_size = get_image_size(edit_region)
            self._paste_box = get_mask_bbox(edit_region[0, 0]).pad(1, working_size).rescale(working_size, size)
            self._weight_resizers = [self._make_resizer(edit_region[0], "bilinear")]

    def compose_frame(self, frame: Tensor, restore_detail: bool) -> Iterator[tuple[Box, Tensor]]:
        """Yield each strip's box and its float32 colours [3, rows, columns], for the sRGB `frame` [1, 3, h, w].

        Where the paste weight is 0, the colours are exactly those of `samples`.
        """
        frame = self._crop.convert_to_native(frame).to(self._device).float()
        frame_resizer = self._make_resizer(frame[0], "bicubic")
        if restore_detail:
            transfer_resizer = self._make_resizer(self._detail_restorer.estimate_transfer(frame), "bilinear")
        for strip in split_into_strips(self._paste_box, self._device):
            source = samples_to_float(strip.crop(self._samples)[:3].to(self._device).contiguous())
            colours = frame_resizer.get_strip(strip)
            if restore_detail:
                add_detail_(colours, transfer_resizer.get_strip(strip), source - self._base_resizer.get_strip(strip))
            colours.clamp_(0, 1)
            weight = self._compute_weight(strip)
            yield strip, colours if weight is None else source.lerp(colours, weight)

    def compose_mask(self, mask: Tensor) -> Iterator[tuple[Box, Tensor]]:
        """Yield each strip's box and its part [rows, columns] of `mask` [1, 1, h, w], times the paste weight."""
        resizer = self._make_resizer(mask[0].float(), "bilinear")
        for strip in split_into_strips(self._paste_box, self._device):
            values = resizer.get_strip(strip)
            weight = self._compute_weight(strip)
            yield strip, (values if weight is None else values * weight)[0].clamp_(0, 1)

    @cached_property
    def _base_resizer(self) -> StripResizer:
        return self._make_resizer(self._crop.native_image[0], "bicubic")

    @cached_property
    def _detail_restorer(self) -> DetailRestorer:
        """The crop caches the CPU's. A GPU's is not stored there, so that a slider holds no GPU memory."""
        if self._device.type == "cpu":
            return self._crop.detail_restorer
        visibility = self._crop.visibility
        return DetailRestorer.create(
            self._crop.native_image.to(self._device), None if visibility is None else visibility.to(self._device)
        )

    def _make_resizer(self, image: Tensor, mode: ResizeMode) -> StripResizer:
        return StripResizer(image.to(self._device), self._box, self._paste_box, mode)

    def _compute_weight(self, strip: Box) -> Tensor | None:
        weights = [resizer.get_strip(strip) for resizer in self._weight_resizers]
        if self._mask is None:
            return weights[0] if weights else None
        return compute_paste_weight(remove_mask_noise(strip.crop(self._mask).to(self._device)), *weights)
