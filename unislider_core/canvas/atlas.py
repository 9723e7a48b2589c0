"""The packing of a canvas's crops into one image, so that a frame is one tensor for any number of mask regions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Self

from torch import Tensor

from ..images.geometry import Box, Size


@dataclass(frozen=True)
class AtlasLayout:
    """Rows of tiles, about as many rows as columns. The atlas of a single tile is that tile."""

    tile_boxes: tuple[Box, ...]

    @classmethod
    def create(cls, tile_sizes: Sequence[Size]) -> Self:
        boxes: list[Box] = []
        for row in batched(tile_sizes, math.ceil(math.sqrt(len(tile_sizes)))):
            top = max((box.bottom for box in boxes), default=0)
            left = 0
            for height, width in row:
                boxes.append(Box(top, left, top + height, left + width))
                left += width
        return cls(tuple(boxes))

    @property
    def size(self) -> Size:
        return max(box.bottom for box in self.tile_boxes), max(box.right for box in self.tile_boxes)

    def pack(self, tiles: Sequence[Tensor]) -> Tensor:
        """Combine `tiles`, each [1, C, h, w]. The area between them is 0."""
        if len(tiles) == 1:
            return tiles[0]
        atlas = tiles[0].new_zeros(*tiles[0].shape[:2], *self.size)
        for box, tile in zip(self.tile_boxes, tiles, strict=True):
            box.crop(atlas).copy_(tile)
        return atlas

    def unpack(self, atlas: Tensor) -> list[Tensor]:
        return [box.crop(atlas) for box in self.tile_boxes]
