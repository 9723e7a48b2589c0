"""`unislider doctor`. It runs before the requirements are installed, so third-party imports are local."""

import platform
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from ..config.model_registry import MODELS
from ..config.requirements import describe_installation, get_installed_version, list_requirements
from ..errors import UniSliderError
from ..storage.paths import get_models_directory, list_comfy_directories

GB = 1e9
MIN_BF16_TRAINING_BYTES = 15 * GB


def run_doctor() -> None:
    """Show the device, the libraries and the models, with the remedy for each problem."""
    sections: dict[str, Callable[[], Iterator[str]]] = {
        "Machine": _describe_machine,
        "Libraries": _describe_libraries,
        "Models": _describe_models,
    }
    for title, describe in sections.items():
        print(title)
        try:
            for line in describe():
                print(f"  {line}")
        except (ImportError, OSError) as error:  # on Windows, a library that cannot load its DLLs raises OSError
            print(f"  Not checked further: {error}")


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
        if not torch.cuda.is_bf16_supported(including_emulation=False):
            yield "This GPU has no bf16: render with --precision fp16."
    elif device.type == "cpu":
        remedy = "check the NVIDIA driver" if torch.version.cuda else "install a torch built for it (pytorch.org)"
        yield f"No GPU is in use, so Klein takes minutes a frame. If you have one, {remedy}."
    else:
        yield f"Running on {device.type}"


def _describe_libraries() -> Iterator[str]:
    unsatisfied = []
    for requirement in list_requirements():
        version = get_installed_version(requirement.name)
        if requirement.is_satisfied():
            yield f"{requirement.name} {version}"
        else:
            unsatisfied.append(requirement)
            yield f"{requirement.name} {version or 'is missing'}: expected {requirement.min_version} or later"
    if unsatisfied:
        yield describe_installation(unsatisfied)
    from ..backbones.loading import check_diffusers_import

    try:
        check_diffusers_import()
    except UniSliderError as error:
        yield str(error)


def _describe_models() -> Iterator[str]:
    models_directory = get_models_directory()
    existing = next(path for path in (models_directory, *models_directory.absolute().parents) if path.exists())
    free_bytes = shutil.disk_usage(existing).free
    yield f"Downloads go to {models_directory} ({free_bytes / GB:.0f} GB free); UNISLIDER_MODELS moves them."
    from ..storage.hub import find_cached_snapshot

    for info in MODELS.values():
        is_local = Path(info.name_or_path).is_dir()
        path = (
            info.name_or_path
            if is_local
            else find_cached_snapshot(info.name_or_path, "model_index.json", models_directory)
        )
        yield f"{info.name}: {path or f'not downloaded. Its first use downloads {info.name_or_path}.'}"
    yield from _describe_single_files(models_directory)
    yield f"dreamsim: {_describe_dreamsim(models_directory)}"
    dinov2_directory = find_cached_snapshot("facebook/dinov2-small", "model.safetensors", models_directory)
    yield f"dinov2: {dinov2_directory or 'not downloaded. Its first use downloads it.'}"


def _describe_single_files(models_directory: Path) -> Iterator[str]:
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
            yield f'{name}, with {text_encoder_path.name} and {vae_path.name}: use --model "{path}"'


def _describe_dreamsim(models_directory: Path) -> str:
    from ..distances.dreamsim_weights import DOWNLOAD_SIZE, get_weights_directory, list_invalid_files

    directory = get_weights_directory(models_directory)
    invalid_names = list_invalid_files(directory)
    if truncated_names := [name for name in invalid_names if (directory / name).exists()]:
        return f"truncated or corrupt in {directory}: {', '.join(truncated_names)}. Its next use repairs it."
    return f"not downloaded. Its first use downloads {DOWNLOAD_SIZE}." if invalid_names else str(directory)
