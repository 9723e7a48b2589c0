"""The benchmarked models: the miniature, or Klein 4B's real shapes filled with random weights."""

import gc
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from benchmarks.inputs import SMALL_PHOTO_PATH
from tests.support import full_size, small_models
from training.lora.arguments import load_config
from training.lora.config import DEFAULT_TARGET_MODULES, TrainingConfig
from unislider_core import read_photo
from unislider_core.adapters.adapter import AdapterMetadata, LoraWeights
from unislider_core.adapters.serialization import write_adapter
from unislider_core.backbones.klein.ops import LATENT_CHANNELS
from unislider_core.backbones.loading import DTYPES
from unislider_core.config.model_registry import MINIATURE_DIRECTORY, MODELS, ModelInfo
from unislider_core.images.geometry import Size, compute_working_size, get_image_size


@dataclass(frozen=True)
class BenchmarkModel:
    name: str
    info: ModelInfo
    directory: Path  # in diffusers' layout
    comfyui_models_directory: Path  # the same weights as single files, with the LoRAs
    adapters: dict[int, Path]  # by shared steps
    config: TrainingConfig

    @property
    def is_miniature(self) -> bool:
        return self.info.name == "miniature"

    @property
    def photo_contrast(self) -> float:
        return 1 if self.is_miniature else full_size.PHOTO_CONTRAST

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.info.precision]

    @cached_property
    def working_size(self) -> Size:
        """Of the benchmarks' photos, under the default settings."""
        return compute_working_size(get_image_size(read_photo(SMALL_PHOTO_PATH)), self.info.megapixels)


def prepare_miniature_model(directory: Path) -> BenchmarkModel:
    info = MODELS["miniature"]
    if not directory.exists():
        small_models.write_single_files(directory)
    shutil.copytree(MINIATURE_DIRECTORY / "model", directory / "diffusers/model", dirs_exist_ok=True)
    adapters = {0: directory / "loras/adapter.safetensors", 3: directory / "loras/adapter-shared.safetensors"}
    for path in adapters.values():
        shutil.copyfile(MINIATURE_DIRECTORY / path.name, path)
    config = load_config(None, "miniature")
    return BenchmarkModel("The miniature", info, MINIATURE_DIRECTORY / "model", directory, adapters, config)


def prepare_full_size_model(directory: Path) -> BenchmarkModel:
    """Write the random weights unless `directory` exists: 29 GB."""
    info = MODELS["klein-4b"]
    model_directory = directory / full_size.DIFFUSERS_DIRECTORY
    if not directory.exists():
        full_size.write_models_directory(directory)
    adapters = {
        shared_steps: _write_random_lora(
            directory / f"loras/shared-{shared_steps}.safetensors", info.hidden_size, 5, shared_steps
        )
        for shared_steps in (0, 3)
    }
    config = TrainingConfig(str(model_directory))
    return BenchmarkModel("Klein 4B, random weights", info, model_directory, directory, adapters, config)


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _write_random_lora(path: Path, hidden_size: int, block_count: int, shared_steps: int = 0) -> Path:
    """Write a LoRA on the trainer's default layers, and on the output layer so that its effect is always visible."""
    torch.manual_seed(0)
    names = [
        f"transformer_blocks.{block}.attn.{name}" for block in range(block_count) for name in DEFAULT_TARGET_MODULES
    ]
    layers = {
        name: LoraWeights(torch.randn(32, hidden_size) / hidden_size**0.5, torch.randn(out_features, 32) / 6)
        for name, out_features in (dict.fromkeys(names, hidden_size) | {"proj_out": LATENT_CHANNELS}).items()
    }
    write_adapter(path, layers, AdapterMetadata(shared_steps=shared_steps))
    return path
