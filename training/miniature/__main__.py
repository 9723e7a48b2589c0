"""`python -m training.miniature`."""

import shutil
import subprocess
import sys
from pathlib import Path

import tyro

from training.miniature.crops import list_training_images
from training.miniature.editor import train_editor
from training.miniature.edits import EDITS
from unislider_core.axes.baselines import NEUTRAL_PROMPT
from unislider_core.images.io import read_photo, to_image
from unislider_core.model_manager import get_default_model_manager


def train_miniature(out: Path, minutes: float = 30, batch: int = 6) -> None:
    """Train the miniature from scratch: the editor, then its adapters through `training.train`.

    Args:
        out: New output directory. Copy `model` and the two adapters from it into unislider_core/miniature.
        minutes: Training time of the editor.
        batch: Batch size, a multiple of the six instructions.
    """
    out.mkdir(parents=True)
    train_editor(out / "model", minutes, batch, get_default_model_manager().device)
    (out / "pairs").mkdir()
    for path in list_training_images():
        to_image(read_photo(path)).save(out / "pairs" / f"{path.stem}.png")
    for name, config in {"adapter": "miniature", "adapter-shared": "miniature-shared"}.items():
        flags = ["--data", out / "pairs", "--out", out / name, "--model", out / "model", "--config", config]
        flags += ["--precision", "fp32", *(f"--instruction={text}" for text in EDITS if text != NEUTRAL_PROMPT)]
        subprocess.run([sys.executable, "-m", "training.train", *map(str, flags)], check=True)
        shutil.copy(out / name / "adapter.safetensors", out / f"{name}.safetensors")


tyro.cli(train_miniature)
