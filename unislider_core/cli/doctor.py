"""`unislider doctor`. It runs before the requirements are installed, so third-party imports are local."""

import platform
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from ..config.model_registry import MODELS
from ..config.requirements import describe_installation, get_installed_version, get_project_version, list_requirements
from ..errors import UniSliderError
from ..storage.paths import get_models_directory, list_comfy_directories

GB = 1e9
MIN_BF16_TRAINING_BYTES = 15 * GB


def run_doctor() -> None:
    """Show the device, the libraries and the models, with the remedy for each problem and the next command to run."""
    usable_models: list[str] = []
    sections = {
        "Machine": _describe_machine(),
        "Libraries": _describe_libraries(),
        "Models": _describe_models(usable_models),
    }
    print(f"UniSlider {get_project_version()}")
    for title, lines in sections.items():
        print(title)
        try:
            for line in lines:
                print(f"  {line}", flush=True)
        except (ImportError, OSError) as error:  # on Windows, a library that cannot load its DLLs raises OSError
            print(f"  Not checked further: {error}")
    print(_describe_next_step(usable_models))


def _describe_next_step(usable_models: list[str]) -> str:
    if unsatisfied := [requirement for requirement in list_requirements() if not requirement.is_satisfied()]:
        return f"Next, install the requirements. {describe_installation(unsatisfied)}"
    program = f'"{sys.executable}" "{sys.argv[0]}"' if Path(sys.argv[0]).name == "launch.py" else "unislider"
    command = f'{program} render photo.jpg "Make it night" --out night --model'
    if usable_models:
        return f'Next, make a slider from a photo of yours:\n{command} "{usable_models[0]}"'
    return f"Next, try a photo of yours on the miniature. Without --model, it downloads Klein.\n{command} miniature"


def _describe_machine() -> Iterator[str]:
    yield f"Python {platform.python_version()} on {platform.system()}"
    import psutil
    import torch

    from ..model_manager import get_default_model_manager

    yield f"{psutil.virtual_memory().total / GB:.0f} GB of memory"
    device = get_default_model_manager().device
    if device.type == "cuda":
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        yield f"{torch.cuda.get_device_name()}, {free_bytes / GB:.1f} of {total_bytes / GB:.1f} GB free"
        if total_bytes < MIN_BF16_TRAINING_BYTES:
            yield "On this GPU, train with --precision fp8."
    elif device.type == "cpu":
        remedy = "check the NVIDIA driver" if torch.version.cuda else "install a torch built for it (pytorch.org)"
        yield f"No GPU is in use, so Klein takes minutes a frame. If you have one, {remedy}."
    else:
        yield f"Running on {device.type}"


def _describe_libraries() -> Iterator[str]:
    """It reads only their metadata: importing diffusers takes longer than all the rest."""
    for requirement in list_requirements():
        version = get_installed_version(requirement.name)
        expectation = "" if requirement.is_satisfied() else f": expected {requirement.min_version} or later"
        yield f"{requirement.name} {version or 'is missing'}{expectation}"


def _describe_models(usable_models: list[str]) -> Iterator[str]:
    """Append each real model that is on disk to `usable_models`, as a value of `--model`."""
    models_directory = get_models_directory()
    existing = next(path for path in (models_directory, *models_directory.absolute().parents) if path.exists())
    free_bytes = shutil.disk_usage(existing).free
    yield f"Downloads go to {models_directory} ({free_bytes / GB:.0f} GB free); UNISLIDER_MODELS moves them."
    from ..storage.hub import find_cached_snapshot

    for name, model_info in MODELS.items():
        if Path(location := model_info.name_or_path).is_dir():
            yield f"{name}: {location}"
        elif snapshot := find_cached_snapshot(location, "model_index.json", models_directory):
            usable_models.append(name)
            yield f"{name}: {snapshot}"
        else:
            yield f"{name}: not downloaded. Its first use downloads {location}."
    yield from _describe_single_files(models_directory, usable_models)
    yield f"dreamsim: {_describe_dreamsim(models_directory)}"
    dinov2_directory = find_cached_snapshot("facebook/dinov2-small", "model.safetensors", models_directory)
    if (models_directory / "dinov2-small/model.safetensors").is_file():
        dinov2_directory = models_directory / "dinov2-small"
    yield f"dinov2: {dinov2_directory or 'not downloaded. Its first use downloads it.'}"


def _describe_single_files(models_directory: Path, usable_models: list[str]) -> Iterator[str]:
    from ..backbones.identification import resolve_model_info
    from ..backbones.klein.headers import find_component_files
    from ..config.settings import ModelSettings

    directories = [path for name in ("diffusion_models", "unet") for path in list_comfy_directories(name, None)]
    for path in sorted(path for directory in directories for path in directory.rglob("*.safetensors")):
        try:
            name = resolve_model_info(str(path)).name
            text_encoder_path, vae_path = find_component_files(path, ModelSettings(), models_directory)
        except UniSliderError as error:
            if "klein" in path.name.lower():  # the directory also holds the files of unrelated models
                yield f"not usable as --model: {error}"
        else:
            usable_models.append(str(path))
            yield f'{name}, with {text_encoder_path.name} and {vae_path.name}: use --model "{path}"'


def _describe_dreamsim(models_directory: Path) -> str:
    from ..distances.dreamsim_weights import DOWNLOAD_SIZE, get_weights_directory, list_invalid_files

    directory = get_weights_directory(models_directory)
    invalid_names = list_invalid_files(directory)
    if truncated_names := [name for name in invalid_names if (directory / name).exists()]:
        return f"truncated or corrupt in {directory}: {', '.join(truncated_names)}. Its next use repairs it."
    return f"not downloaded. Its first use downloads {DOWNLOAD_SIZE}." if invalid_names else str(directory)
