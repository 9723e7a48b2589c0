"""Augmented training images from a few photos: random crops, scales, flips and colour changes."""

import random
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.io import decode_image

PHOTO_DIRECTORY = Path(__file__).parents[2] / "photos"
HELD_OUT_FILE_NAMES = ("cat.jpg", "pagoda.jpg", "rocket.jpg")


def list_training_images() -> list[Path]:
    return [path for path in sorted(PHOTO_DIRECTORY.glob("*.jpg")) if path.name not in HELD_OUT_FILE_NAMES]


class RandomCropSampler:
    def __init__(self, device: torch.device) -> None:
        images = [decode_image(str(path)).to(device)[None] / 255 for path in list_training_images()]
        self.mosaics = [_build_mosaic(images, side) for side in (160, 208, 256, 320, 400, 512)]

    def __call__(self, batch_size: int, height: int, width: int) -> Tensor:
        crops = torch.stack([self._sample_crop(height, width) for _ in range(batch_size)])
        return _randomize_colours(crops.flip([axis for axis in (2, 3) if random.random() < 0.4]))

    def _sample_crop(self, height: int, width: int) -> Tensor:
        mosaic = random.choice(self.mosaics)
        top = random.randint(0, mosaic.shape[1] - height)
        left = random.randint(0, mosaic.shape[2] - width)
        return mosaic[:, top : top + height, left : left + width]


def _build_mosaic(images: list[Tensor], side: int) -> Tensor:
    """Tile `images` at height `side` in shuffled rows, so that a crop of any shape fits."""
    widths = [round(side * image.shape[3] / image.shape[2]) for image in images]
    resized = [
        F.interpolate(p, (side, w), mode="bicubic", antialias=True)[0] for p, w in zip(images, widths, strict=True)
    ]
    rows = [torch.cat(random.sample(resized, len(resized)), dim=2) for _ in range(1024 // side + 1)]
    return torch.cat(rows, dim=1).clamp(0, 1)


def _randomize_colours(crops: Tensor) -> Tensor:
    batch_size = len(crops)
    device = crops.device

    def sample_normal(*shape: int) -> Tensor:
        return torch.randn(batch_size, *shape, device=device)

    identity = torch.eye(3, device=device)
    shuffled = identity[sample_normal(3).argsort()]
    mix = identity.lerp(shuffled, sample_normal(1, 1).clamp(0, 1)) + 0.05 * sample_normal(3, 3)
    mixed = torch.einsum("boc,bchw->bohw", mix, crops).clamp(0, 1)
    return (mixed ** (0.3 * sample_normal(1, 1, 1)).exp() * (1 + 0.12 * sample_normal(1, 1, 1))).clamp(0, 1)
