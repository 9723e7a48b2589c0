"""The photos, masks and instructions that the benchmarks edit."""

import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from unislider_core.images.geometry import Size

PHOTOS_DIRECTORY = Path(__file__).parents[1] / "photos"
SMALL_PHOTO_PATH = PHOTOS_DIRECTORY / "pagoda.jpg"
LARGE_PHOTO_MEGAPIXELS = 12
GRAIN_LEVELS = 3  # an upscaled photo without grain would compress faster than a real one
INSTRUCTION = "Add fog"
FRAME_COUNT = 11
ANIMATION_FRAME_COUNT = 48
LARGE_PHOTO_NAMES = ("slider", "slider, saved", "pick", "one value")
BATCH_SIZE = 3


def write_photos(directory: Path, working_size: Size, contrast: float) -> dict[str, Path]:
    """Write a photo of `working_size` and a large one, at `contrast` about grey, and return their paths by label.

    A directory named after each file's stem holds `BATCH_SIZE` copies of it.
    """
    photos = {
        "at the working size": ("small.jpg", Image.open(SMALL_PHOTO_PATH).resize(working_size[::-1])),
        f"on {LARGE_PHOTO_MEGAPIXELS} megapixels": ("large.jpg", Image.fromarray(make_samples(LARGE_PHOTO_MEGAPIXELS))),
    }
    for name, image in photos.values():
        path = directory / name
        Image.blend(Image.new("RGB", image.size, "gray"), image, contrast).save(path, quality=92)
        path.with_suffix("").mkdir()
        for index in range(BATCH_SIZE):
            shutil.copy(path, path.with_suffix("") / f"{index}.jpg")
    return {label: directory / name for label, (name, _) in photos.items()}


def select_comparisons[T](comparisons: dict[str, T], photo_path: Path) -> dict[str, T]:
    """Keep, for the large photo, only the comparisons whose time grows with the photo's size."""
    return {name: item for name, item in comparisons.items() if photo_path.stem == "small" or name in LARGE_PHOTO_NAMES}


def make_samples(megapixels: int) -> np.ndarray:
    """Return a 3:2 uint8 image [H, W, 3]: a photo, upscaled, with grain."""
    height = int((megapixels * 1e6 / 1.5) ** 0.5)
    with Image.open(PHOTOS_DIRECTORY / "aitzgorri.jpg") as photo:
        samples = np.array(photo.resize((3 * height // 2, height), Image.Resampling.BILINEAR))
    rng = np.random.default_rng(0)
    for row in samples:
        row[:] = (row + rng.integers(-GRAIN_LEVELS, GRAIN_LEVELS + 1, row.shape, np.int16)).clip(0, 255)
    return samples


def make_tenth_mask(size: Size) -> torch.Tensor:
    mask = torch.zeros(size)
    side = round((mask.numel() / 10) ** 0.5)
    mask[side // 2 : side // 2 + side, side : 2 * side] = 1
    return mask
