"""Device placement, eviction and download progress for models. ComfyUI's subclass delegates them to the host."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import RLock
from weakref import WeakSet

import torch
from torch import nn

from .storage.download import ProgressCallback
from .storage.paths import get_models_directory

# The memory that a forward pass needs in addition to the weights.
BACKBONE_INFERENCE_MEMORY_BYTES = 3_000_000_000  # a transformer, a text encoder or a VAE, at one megapixel
DISTANCE_INFERENCE_MEMORY_BYTES = 250_000_000  # the distances run on one image of 224 x 224
MIN_EVICTION_BYTES = 3_000_000_000  # smaller modules (the VAE, the distance) run for every frame, so they stay loaded
# Held while a backbone runs or has LoRA hooks, so that no other thread runs with those hooks or evicts a component.
MODEL_LOCK = RLock()


class ModelManager:
    """Moves modules to `device`, and names the `models_directory` that downloads go to."""

    def __init__(self, device: torch.device | str | None = None, models_directory: Path | None = None) -> None:
        self.device = torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        self.models_directory = models_directory or get_models_directory()
        self._loaded_modules: WeakSet[nn.Module] = WeakSet()

    def load_to_device(self, module: nn.Module, inference_bytes: int = DISTANCE_INFERENCE_MEMORY_BYTES) -> None:
        """Move `module` to `self.device`, offloading the largest loaded modules until it and `inference_bytes` fit."""
        with MODEL_LOCK:
            if module in self._loaded_modules:
                return
            required_bytes = get_module_size_bytes(module) + inference_bytes
            for loaded in sorted(self._loaded_modules, key=get_module_size_bytes, reverse=True):
                if get_module_size_bytes(loaded) < MIN_EVICTION_BYTES or self._has_free_memory(required_bytes):
                    break
                self.offload(loaded)
            self._loaded_modules.add(module.to(self.device))

    def offload(self, module: nn.Module) -> None:
        """Move `module` to the CPU."""
        self._loaded_modules.discard(module.cpu())

    @contextmanager
    def show_download_progress(self, description: str) -> Iterator[ProgressCallback]:
        """Show a progress bar inside the context, and yield the callback that updates it."""
        from tqdm import tqdm

        with tqdm(desc=description, unit="B", unit_scale=True, disable=None) as bar:

            def update_bar(received_bytes: int, total_bytes: int | None) -> None:
                bar.total = total_bytes
                bar.update(received_bytes - bar.n)

            yield update_bar

    def _has_free_memory(self, required_bytes: int) -> bool:
        if self.device.type == "mps":
            torch.mps.empty_cache()
            return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory() > required_bytes
        if self.device.type != "cuda":
            return True
        torch.cuda.empty_cache()
        free_bytes, total_bytes = torch.cuda.mem_get_info(self.device)
        allowed_bytes = total_bytes * torch.cuda.get_per_process_memory_fraction(self.device.index)
        return min(free_bytes, allowed_bytes - torch.cuda.memory_reserved(self.device)) > required_bytes


@cache
def get_default_model_manager() -> ModelManager:
    return ModelManager()


def get_module_size_bytes(module: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers()))
