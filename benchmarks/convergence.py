"""Trains the miniature's adapter from zero at a size that one CPU core can take, and validates on unseen photos.

It takes the flags of `training.train`, and writes square crops of the bundled photos, of `--megapixels` each, to
`--data`. Two shortcuts make a step cheap: learned distances run at the crop's size, not at 224 x 224, and the
transformer gets 16 of the 512 text tokens, as it did in the miniature's own training.
"""

from functools import partial
from pathlib import Path
from random import Random
from unittest.mock import patch

import torch
from PIL import Image, ImageOps

from training.data.pairs import read_pairs
from training.data.sampler import PairSampler
from training.lora.arguments import parse_arguments
from training.lora.checkpoint import CheckpointManager
from training.lora.run import create_accelerator
from training.lora.trainer import Trainer
from training.lora.verdict import format_verdict
from training.miniature.crops import HELD_OUT_FILE_NAMES, PHOTO_DIRECTORY, list_training_images
from training.miniature.transformer import subsample_text_tokens
from unislider_core.config.model_registry import MODELS
from unislider_core.images.geometry import compute_working_size

PHOTO_SHORT_SIDE = 512  # as at the paper's working size
TRAINING_PAIRS_PER_PHOTO = 20
MINIATURE = MODELS["miniature"]
INSTRUCTIONS = MINIATURE.instructions[:-1]  # without the neutral one


def write_crops(directory: Path, photo_paths: list[Path], pairs_per_photo: int, crop_side: int) -> None:
    """Write random crops from the central half of each photo, with one instruction each."""
    directory.mkdir(parents=True, exist_ok=True)
    for photo_path in photo_paths:
        rng = Random(photo_path.name)
        photo = ImageOps.cover(Image.open(photo_path), (PHOTO_SHORT_SIDE, PHOTO_SHORT_SIDE))
        for index in range(pairs_per_photo):
            left, top = (round(side * rng.uniform(0.25, 0.75)) - crop_side // 2 for side in photo.size)
            path = directory / f"{photo_path.stem}-{index}.png"
            photo.crop((left, top, left + crop_side, top + crop_side)).save(path)
            path.with_suffix(".txt").write_text(INSTRUCTIONS[index % len(INSTRUCTIONS)], "utf-8")


def main() -> None:
    arguments = parse_arguments()
    config = arguments.settings
    crop_side = compute_working_size((PHOTO_SHORT_SIDE, PHOTO_SHORT_SIDE), config.megapixels)[0]
    write_crops(arguments.data / "training", list_training_images(), TRAINING_PAIRS_PER_PHOTO, crop_side)
    write_crops(
        arguments.data / "held-out",
        [PHOTO_DIRECTORY / name for name in HELD_OUT_FILE_NAMES],
        len(INSTRUCTIONS),
        crop_side,
    )
    sampler = PairSampler(read_pairs(arguments.data / "training", MINIATURE), held_out=0, seed=config.seed)
    sampler.validation_pairs = read_pairs(arguments.data / "held-out", MINIATURE)
    sampler.has_held_out_pairs = True
    cache_directory = arguments.cache or arguments.out / "cache"
    trainer = Trainer(config, sampler, CheckpointManager(arguments.out), cache_directory, create_accelerator(config))
    hook = partial(subsample_text_tokens, is_random=False)
    trainer.lora_model.backbone.transformer.register_forward_pre_hook(hook, with_kwargs=True)
    with patch("unislider_core.distances.base.resize_to_224", partial(torch.clamp, min=0, max=1)):
        trainer.prepare()
        if metadata := trainer.train():
            print(format_verdict(metadata, config))


if __name__ == "__main__":
    main()
