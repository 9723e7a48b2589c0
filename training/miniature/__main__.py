"""`python -m training.miniature`."""

import shutil
import subprocess
import sys
from pathlib import Path

import tyro

from training.miniature.editor import train_editor
from training.miniature.pairs import write_pairs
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
    write_pairs(out / "pairs")
    for name, config in {"adapter": "miniature", "adapter-shared": "miniature-shared"}.items():
        flags = ["--data", out / "pairs", "--out", out / name, "--model", out / "model", "--config", config]
        subprocess.run([sys.executable, "-m", "training.train", "--precision", "fp32", *map(str, flags)], check=True)
        shutil.copy(out / name / "adapter.safetensors", out / f"{name}.safetensors")


tyro.cli(train_miniature)
