"""What differs between model families. `ModelInfo.family` names the module in this package that defines `FAMILY`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..config.model_registry import MODELS, ModelInfo
from ..config.settings import ModelSettings


class ModelFamily(ABC):
    pipeline_class_name: str  # in diffusers
    prompt_depends_on_image: bool

    @abstractmethod
    def get_sigmas(self, info: ModelInfo, latents: Tensor, schedule: str) -> Tensor: ...

    @abstractmethod
    def resolve_lightning(self, info: ModelInfo, settings: ModelSettings, models_directory: Path) -> ModelSettings:
        """Return `settings` with the `lightning` and `lightning_steps` that the model runs with."""

    @abstractmethod
    def load_pipeline(self, path: Path, settings: ModelSettings, dtype: torch.dtype, models_directory: Path) -> Any: ...

    @abstractmethod
    def encode_prompt(self, pipeline: Any, images: Sequence[Tensor], prompt: str) -> Tensor: ...

    @abstractmethod
    def encode_image(self, vae: Any, image: Tensor) -> Tensor: ...

    @abstractmethod
    def decode_latents(self, vae: Any, latents: Tensor) -> Tensor: ...

    @abstractmethod
    def predict_velocity(
        self, transformer: Any, prompt_embeds: Tensor, references: Sequence[Tensor], latents: Tensor, sigma: Tensor, /
    ) -> Tensor: ...

    @abstractmethod
    def get_comfy_hidden_size(self, base_model: Any) -> int | None:
        """Return the hidden size of ComfyUI's `BaseModel`, or None if it belongs to another family."""

    @abstractmethod
    def resolve_comfy_variant(
        self, info: ModelInfo, file_name: str, has_lora: bool, lightning_steps: int | None
    ) -> tuple[ModelInfo, str | None]:
        """Return `info` for the variant in `file_name`, and its reference method. Raise if it is not distilled."""

    @abstractmethod
    def check_comfy_vae(self, vae: Any) -> None: ...

    @abstractmethod
    def encode_comfy_prompt(self, clip: Any, transformer: Any, images: Sequence[Tensor], prompt: str) -> Tensor: ...


def get_family(name: str) -> ModelFamily:
    return import_module(f".{name}", __package__).FAMILY


def list_families() -> dict[str, ModelFamily]:
    return {info.family: get_family(info.family) for info in MODELS.values()}
