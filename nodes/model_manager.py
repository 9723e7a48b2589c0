"""The model manager that delegates to ComfyUI's models directory, memory management and progress bar."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import comfy.model_management
import comfy.model_patcher
import folder_paths
import torch
from torch import nn

from ..unislider_core.model_manager import DISTANCE_INFERENCE_MEMORY_BYTES, ModelManager
from ..unislider_core.storage.download import ProgressCallback
from .progress import make_count_callback, show_node_text


class ComfyModelManager(ModelManager):
    def __init__(self, device: torch.device | str, models_directory: Path) -> None:
        super().__init__(device, models_directory)
        self._patchers: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()

    def load_to_device(self, module: nn.Module, inference_bytes: int = DISTANCE_INFERENCE_MEMORY_BYTES) -> None:
        """Load `module` through a `ModelPatcher`, which lives as long as it does and lets ComfyUI unload it."""
        if module not in self._patchers:
            # The shallow copy shares the weights of `module` without referring to it. In a reference cycle, the patcher
            # would be freed by the garbage collector, which on Python 3.15 leaves a stale entry that crashes ComfyUI.
            wrapper_class = type(type(module).__name__, (_ModuleWrapper,), {})  # ComfyUI logs the class's name
            self._patchers[module] = comfy.model_patcher.ModelPatcher(
                wrapper_class(copy.copy(module)), self.device, comfy.model_management.unet_offload_device()
            )
        patcher = self._patchers[module]
        if patcher.loaded_size() < patcher.model_size() or patcher.current_loaded_device() != self.device:
            comfy.model_management.load_models_gpu([patcher], memory_required=inference_bytes, force_full_load=True)
            if patcher.loaded_size() < patcher.model_size():  # --novram; only ComfyUI's own layers can run offloaded
                patcher.partially_load(self.device, patcher.model_size() + 1)

    @contextmanager
    def show_download_progress(self, description: str) -> Iterator[ProgressCallback]:
        show_node_text(description)
        try:
            yield make_count_callback()
        finally:
            show_node_text("")


class _ModuleWrapper(nn.Module):
    """`ModelPatcher` assigns `.device`, which is read-only on diffusers and transformers models."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module


@cache
def get_comfy_model_manager() -> ComfyModelManager:
    return ComfyModelManager(comfy.model_management.get_torch_device(), Path(folder_paths.models_dir))
