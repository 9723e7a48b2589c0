"""The search for the directories that hold model weights, ComfyUI's included."""

import os
from pathlib import Path

MAX_SEARCH_DEPTH = 3  # models/diffusion_models/<subdirectory>/<file>


def get_models_directory() -> Path:
    """Return UNISLIDER_MODELS, else ComfyUI's `models` if the pack is in its `custom_nodes`, else the user's cache."""
    if configured := os.environ.get("UNISLIDER_MODELS"):
        return Path(configured)
    pack_parent = Path(__file__).parents[3]
    return pack_parent.parent / "models" if pack_parent.name == "custom_nodes" else Path.home() / ".cache" / "unislider"


def list_comfy_directories(name: str, model_path: Path | None, models_directory: Path | None = None) -> list[Path]:
    """Return the existing directories `name` near the single file `model_path`, then under `models_directory`.

    `name` is relative to ComfyUI's `models` directory, such as "loras" or "../comfy". The nearest comes first.
    """
    roots = list(model_path.absolute().parents[:MAX_SEARCH_DEPTH]) if model_path and model_path.is_file() else []
    roots.append(models_directory or get_models_directory())
    candidates = dict.fromkeys(Path(os.path.normpath(root / name)) for root in roots)
    return [directory for directory in candidates if directory.is_dir()]


def find_comfy_directory(name: str, model_path: Path | None, models_directory: Path | None = None) -> Path | None:
    """Return the first of `list_comfy_directories`, or None."""
    return next(iter(list_comfy_directories(name, model_path, models_directory)), None)
