"""Keyframes joined by morphs: the frame at any position, with no editing model."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..canvas.canvas import Canvas
from ..canvas.composition import Layer, Tile, compose_tiles
from ..correspondence.estimation import Correspondence, estimate_correspondence
from ..correspondence.matching import PatchMatcher
from ..correspondence.offsets import compute_offsets
from ..images.geometry import get_image_size, limit_size_to_area, resize
from ..images.source_image import SourceImage
from ..images.warping import warp_image
from .extrapolation import extrapolate_colour

type IndexPair = tuple[int, int]  # of two keyframes

SWEEP_PIXELS = 256 * 256
MIN_REGION_GROWTH = 0.05  # less is the ringing of the resampling


@dataclass(frozen=True, eq=False)
class KeyframePath:
    """The path from a source through its edits. Past either end, a position counts whole paths.

    Attributes:
        canvas: The source and its crops. Its originals, if any, are the later keyframes at full size.
        positions: Each keyframe's, increasing. The full edit's is 1.
        keyframes: Atlases in half precision and the source's colour space. The first is the source's own.
        is_morph: Whether the keyframes are finished edits, and the source's detail follows the motion between them.
            Otherwise they are a model's renders, and are composed in place, as its exact frames must be.
        correspondences: One for each crop, by pair of keyframes. A missing one is estimated when a frame needs it.
        moves_past_ends: Whether the motion continues past the ends. The colour change always does.
    """

    canvas: Canvas
    positions: tuple[float, ...]
    keyframes: tuple[Tensor, ...] = field(repr=False)
    is_morph: bool
    correspondences: dict[IndexPair, tuple[Correspondence, ...]] = field(default_factory=dict, repr=False)
    moves_past_ends: bool = True
    _source_offsets: dict[IndexPair, Tensor | None] = field(default_factory=dict, repr=False)  # by keyframe and crop
    _detail_transfers: dict[IndexPair, Tensor] = field(default_factory=dict, repr=False)  # likewise

    def locate(self, position: float) -> tuple[IndexPair, float]:
        """Return the two keyframes that the frame at `position` is made from, and the weight of the second."""
        positions = self.positions
        last = len(positions) - 1
        if position < positions[0]:
            return (0, last), position - positions[0]
        if position > 1:
            return (0, last), position
        if position == positions[0]:
            return (0, last), 0
        index = min(bisect_right(positions, position), last)
        return (index - 1, index), (position - positions[index - 1]) / (positions[index] - positions[index - 1])

    def list_pairs(self) -> list[IndexPair]:
        """Return every pair that `locate` can."""
        last = len(self.positions) - 1
        return list(dict.fromkeys([*((index, index + 1) for index in range(last)), (0, last)]))

    def match_keyframes(self, pair: IndexPair, matcher: PatchMatcher | None = None) -> tuple[Correspondence, ...]:
        """Return the correspondences of `pair`. Without `matcher`, a new estimate finds small motion only."""
        if pair not in self.correspondences:
            correspondences = []
            for crop_index, crop in enumerate(self.canvas.crops):
                first, second = (self.canvas.convert_to_srgb(self._get_tile(index, crop_index)) for index in pair)
                mobility = crop.working_mask.feather_weights.to(first.device) if crop.working_mask else None
                correspondences.append(estimate_correspondence(first, second, matcher, mobility))
            self.correspondences[pair] = tuple(correspondences)
        return self.correspondences[pair]

    def with_edit_region(self, edit_region: Tensor | None) -> Self:
        return replace(self, canvas=self.canvas.with_edit_region(edit_region))

    def sweep_region(self, region: Tensor, positions: Sequence[float]) -> Tensor:
        """Return the union of `region` [1, 1, h, w] and of where the frames at `positions` move its content."""
        small_region = resize(region, limit_size_to_area(get_image_size(region), SWEEP_PIXELS), "bilinear")
        swept = small_region
        for layer in (layer for position in positions for layer in self._get_layers(position, 0)):
            swept = swept.maximum(warp_image(small_region, layer.offset))
        growth = resize(F.softshrink(swept - small_region, MIN_REGION_GROWTH), get_image_size(region), "bilinear")
        return (region + growth / (1 - MIN_REGION_GROWTH)).clamp_(0, 1)

    def blend_tiles(self, position: float, scale: float = 1) -> list[Tensor]:
        """Return each crop's frame [1, 3, h, w] at `scale` times the working size, not pasted through the mask."""
        crop_indices = range(len(self.canvas.crops))
        return [self._blend_tile(position, self._get_layers(position, index), index, scale) for index in crop_indices]

    def compose_image(self, position: float, canvas: Canvas | None = None) -> SourceImage:
        """Return the frame in the source's bit depth and colour space. `canvas` is a resized `self.canvas`."""
        canvas = canvas or self.canvas
        if position == self.positions[0]:
            return canvas.source
        return compose_tiles(canvas, [self._make_tile(position, index) for index in range(len(canvas.crops))])

    def compose(self, position: float, canvas: Canvas | None = None) -> Tensor:
        """Return `compose_image` as a float32 sRGB tensor [3 or 4, H, W]."""
        image = self.compose_image(position, canvas)
        is_new_srgb_tensor = position != self.positions[0] and not (image.colour_transform or image.metadata.bit_depth)
        return image.samples if is_new_srgb_tensor and image.samples.is_floating_point() else image.to_srgb()

    def _get_layers(self, position: float, crop_index: int) -> tuple[Layer, ...]:
        """Return the keyframes that show at `position`. Past an end, the other end has weight 0."""
        pair, weight = self.locate(position)
        if weight in (0, 1):
            return (Layer(pair[int(weight)], None, 1),)
        blend_weight = min(1, max(0, weight))
        motion_weight = weight if self.moves_past_ends else blend_weight
        offsets = compute_offsets(self.match_keyframes(pair)[crop_index].field, motion_weight)
        return Layer(pair[0], offsets[0], 1 - blend_weight), Layer(pair[1], offsets[1], blend_weight)

    def _blend_tile(self, position: float, layers: Sequence[Layer], crop_index: int, scale: float = 1) -> Tensor:
        images = [warp_image(self._get_tile(layer.index, crop_index, scale), layer.offset) for layer in layers]
        if position < self.positions[0]:
            return extrapolate_colour(images[0], images[1], self.positions[0] - position)
        if position > 1:
            return extrapolate_colour(images[1], images[0], position - 1)
        return images[0].lerp(images[-1], layers[-1].weight)

    def _make_tile(self, position: float, crop_index: int) -> Tile:
        all_layers = self._get_layers(position, crop_index)
        layers = tuple(layer for layer in all_layers if layer.weight)
        is_extrapolated = not self.positions[0] <= position <= 1
        source_offset = self._get_source_offset(layers[0].index, crop_index)
        if self.is_morph or is_extrapolated:
            source_offset = _chain_offsets(layers[0].offset, source_offset)
        if self.canvas.originals:
            colour_change = None
            if is_extrapolated:
                nearer_end = warp_image(self._get_tile(layers[0].index, crop_index), layers[0].offset)
                colour_change = self._blend_tile(position, all_layers, crop_index) - nearer_end
            return Tile(colour_change, source_offset, layers=layers)
        transfers = (layer.weight * self._warp_detail_transfer(layer, crop_index) for layer in layers)
        transfer = reduce(torch.add, transfers)[0] if self.canvas.restores_detail else None
        return Tile(self._blend_tile(position, all_layers, crop_index), source_offset, transfer)

    def _get_tile(self, index: int, crop_index: int, scale: float = 1) -> Tensor:
        canvas = self.canvas
        tile = canvas.atlas_layout.unpack(self.keyframes[index])[crop_index]
        tile = (tile if index else canvas.crops[crop_index].native_image).to(canvas.device).float()
        return resize(tile, [max(1, round(scale * side)) for side in get_image_size(tile)], "bilinear")

    def _get_source_offset(self, index: int, crop_index: int) -> Tensor | None:
        """Return the offset that moves the source's detail onto keyframe `index`."""
        if index and self.is_morph and (index, crop_index) not in self._source_offsets:
            step = compute_offsets(self.match_keyframes((index - 1, index))[crop_index].field, 1)[0]
            previous = self._get_source_offset(index - 1, crop_index)
            self._source_offsets[index, crop_index] = _chain_offsets(step, previous)
        return self._source_offsets.get((index, crop_index))

    def _warp_detail_transfer(self, layer: Layer, crop_index: int) -> Tensor:
        """Return the matrices [1, 9, h, w] with which the source's detail shows in `layer`."""
        index = layer.index
        if not index:
            return torch.eye(3, device=self.canvas.device).view(1, 9, 1, 1)
        if (index, crop_index) not in self._detail_transfers:
            offset = self._get_source_offset(index, crop_index)
            transfer = self.canvas.crops[crop_index].estimate_detail_transfer(self._get_tile(index, crop_index), offset)
            self._detail_transfers[index, crop_index] = transfer[None].half().cpu()
        return warp_image(self._detail_transfers[index, crop_index].to(self.canvas.device).float(), layer.offset)


def _chain_offsets(last: Tensor | None, first: Tensor | None) -> Tensor | None:
    """Return the offset that warps as `first` and then `last` do."""
    if first is None or last is None:
        return last if first is None else first
    return last + warp_image(resize(first, get_image_size(last), "bilinear"), last)
