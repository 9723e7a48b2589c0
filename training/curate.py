"""`python -m training.curate`."""

from pathlib import Path

import tyro

from training.vlm import DEFAULT_VLM
from unislider_core.cli.error_handling import run_command
from unislider_core.errors import UniSliderError


def curate(photos: Path, /, out: Path, vlm: str = DEFAULT_VLM, pairs: int = 300, tries: int = 3, seed: int = 0) -> None:
    """Have a vision-language model write an instruction for each photo. The same command resumes.

    Args:
        photos: Directory of photos.
        out: Output directory. Give it to `training.train` as --data.
        vlm: Hub id or directory. The paper used Qwen/Qwen3-VL-30B-A3B-Instruct.
        pairs: Stop after this many were accepted.
        tries: Maximum number of concept seeds to try for each photo.
        seed: Seed of the order of the photos and of their concept seeds.
    """
    if not photos.is_dir():
        raise UniSliderError(f"photos must be an existing directory, got {photos}.")
    if not 1 <= tries <= 20:
        raise UniSliderError(f"tries must be in [1, 20], got {tries}.")
    from training.curation.run import run_curation  # imports torch, which --help does not wait for

    run_curation(photos, out, vlm, pairs, tries, seed)


if __name__ == "__main__":
    run_command(lambda: tyro.cli(curate), on_out_of_memory="choose a smaller --vlm, such as Qwen/Qwen3-VL-2B-Instruct")
