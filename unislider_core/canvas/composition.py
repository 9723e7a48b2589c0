"""Composition of a frame onto the source at full size, strip by strip, in the source's own colour space."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ..images.allocation import allocate_images
from ..images.geometry import Box, get_image_size, get_mask_bbox
from ..images.source_image import SourceImage, float_to_samples
from ..images.strips import ResizeMode, StripResizer, split_into_strips
from ..images.warping import convert_offset_to_pixels, warp_image, warp_strip
from .canvas import Canvas
from .crop import Crop
from .detail import add_detail_
from .masks import compute_paste_weight, remove_mask_noise


@dataclass(frozen=True, eq=False)
class Layer:
    """A full-size image that is warped and blended into a tile."""

    index: int  # 0 is the canvas's source, and its originals follow
    offset: Tensor | None
    weight: float


@dataclass(frozen=True, eq=False)
class Tile:
    """One crop's part of a frame. Its colours are the sum of the layers, `image` and the restored detail."""

    image: Tensor | None  # [1, 3, h, w]
    source_offset: Tensor | None = None  # moves the source's detail and alpha to their place in this frame
    detail_transfer: Tensor | None = None  # see `DetailRestorer`
    layers: tuple[Layer, ...] = ()  # at most two, whose weights sum to 1


def compose_tiles(canvas: Canvas, tiles: Sequence[Tile]) -> SourceImage:
    """Paste one tile for each crop onto a copy of the source. Where the paste weight is 0, its samples are kept."""
    source = canvas.source
    samples = allocate_images(*source.samples.shape, dtype=source.samples.dtype).copy_(source.samples)
    for crop, tile in zip(canvas.crops, tiles, strict=True):
        for strip, colours in _TileCompositor(canvas, crop, tile).compose_strips():
            _store_colours(strip.crop(samples), colours)
    return replace(source, samples=samples, metadata=replace(source.metadata, is_edited=True))


class _TileCompositor:
    """Visits only the box that may change. Memory on the device grows with its width times the working height."""

    def __init__(self, canvas: Canvas, crop: Crop, tile: Tile) -> None:
        self._canvas = canvas
        self._box = crop.box.rescale(crop.source_size, canvas.size)
        self._paste_box = crop.paste_box.rescale(crop.source_size, canvas.size)
        weights = []
        if crop.working_mask:
            weights = [crop.working_mask.latent_mask, crop.working_mask.feather_weights]
        elif (region := canvas.edit_region) is not None:
            working_size = get_image_size(region)
            self._paste_box = get_mask_bbox(region[0, 0]).pad(1, working_size).rescale(working_size, canvas.size)
            weights = [region]
        self._weights = [self._make_resizer(weight, "bilinear") for weight in weights]
        self._image = None if tile.image is None else self._make_resizer(tile.image, "bicubic")
        self._source_offset = self._make_offset_resizer(tile.source_offset)
        self._layers = [(layer, self._make_offset_resizer(layer.offset)) for layer in tile.layers]
        self._detail = None
        if tile.detail_transfer is not None:
            base = warp_image(crop.native_image.to(canvas.device), tile.source_offset)
            transfer = self._make_resizer(tile.detail_transfer[None], "bilinear")
            self._detail = (transfer, self._make_resizer(base, "bicubic"))

    def compose_strips(self) -> Iterator[tuple[Box, Tensor]]:
        """Yield each strip's box and its float32 samples [3 or 4, rows, columns]."""
        canvas = self._canvas
        for strip in split_into_strips(self._paste_box, canvas.device):
            read_source = partial(self._read_strip, canvas.source.samples, strip)
            needs_source = self._detail or canvas.channel_count == 4
            source = read_source(self._source_offset if needs_source else None)
            colours, alpha = self._blend_layers(strip, source[3:]) if self._layers else (None, source[3:])
            if self._image:
                colours = self._image.get_strip(strip) if colours is None else colours + self._image.get_strip(strip)
            assert colours is not None
            if self._detail:
                transfer, base = (resizer.get_strip(strip) for resizer in self._detail)
                add_detail_(colours, transfer, source[:3] - base)
            if canvas.source.metadata.bit_depth == 32:  # a floating-point file may hold values outside 0..1
                colours.clamp_(source[:3].clamp_max(0), source[:3].clamp_min(1))
            else:
                colours.clamp_(0, 1)
            result = torch.cat([colours, alpha]) if len(alpha) else colours
            if (weight := self._compute_weight(strip)) is not None:
                result = _blend(read_source(None) if self._source_offset else source, result, weight)
            yield strip, result

    def _blend_layers(self, strip: Box, source_alpha: Tensor) -> tuple[Tensor, Tensor]:
        images = (self._canvas.source.samples, *self._canvas.originals)
        strips = [self._read_strip(images[layer.index], strip, offset) for layer, offset in self._layers]
        strips = [image if len(image) == 4 else torch.cat([image, source_alpha]) for image in strips]
        blended = _blend(strips[0], strips[-1], self._layers[-1][0].weight)
        return blended[:3], blended[3:]

    def _read_strip(self, samples: Tensor, strip: Box, offset: StripResizer | None) -> Tensor:
        return warp_strip(samples, strip, offset.get_strip(strip) if offset else None, self._canvas.device)

    def _make_resizer(self, image: Tensor, mode: ResizeMode) -> StripResizer:
        return StripResizer(image[0].to(self._canvas.device, torch.float32), self._box, self._paste_box, mode)

    def _make_offset_resizer(self, offset: Tensor | None) -> StripResizer | None:
        if offset is None or not offset.any():
            return None
        return self._make_resizer(convert_offset_to_pixels(offset, self._box.size), "bilinear")

    def _compute_weight(self, strip: Box) -> Tensor | None:
        weights = [resizer.get_strip(strip) for resizer in self._weights]
        if (mask := self._canvas.mask) is None:
            return weights[0] if weights else None
        return compute_paste_weight(remove_mask_noise(strip.crop(mask).to(self._canvas.device)), *weights)


def _blend(first: Tensor, second: Tensor, weight: Tensor | float) -> Tensor:
    """Interpolate between two images [3 or 4, H, W], weighting their colours by alpha."""
    if len(first) == 3:
        return first.lerp(second, weight)
    alpha = first[3:].lerp(second[3:], weight)
    colour_weight = torch.where(alpha > 0, weight * (second[3:] / alpha), weight)
    return torch.cat([first[:3].lerp(second[:3], colour_weight), alpha])


def _store_colours(target: Tensor, colours: Tensor) -> None:
    """Copy float32 `colours` [C, H, W] into the samples `target`, whose channels may be interleaved."""
    if not target.is_floating_point():
        colours = float_to_samples(colours, target.dtype)
    if colours.is_cpu:  # a copy with an inner loop of 3 is several times slower
        for target_channel, channel in zip(target, colours, strict=True):
            target_channel.copy_(channel)
    else:  # the device interleaves
        target.copy_(torch.empty_like(target, device=colours.device).copy_(colours))
