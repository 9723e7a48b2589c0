"""Eviction, on a simulated GPU whose modules have Klein 4B's sizes."""

from collections import Counter
from dataclasses import replace

import pytest
import torch

from unislider_core import load_editor, make_slider, model_manager
from unislider_core.model_manager import ModelManager

MODULE_BYTES = {"Flux2Transformer2DModel": 7.75e9, "Qwen3Model": 6.43e9, "AutoencoderKLFlux2": 0.17e9}
DISTANCE_BYTES = 1.03e9  # DreamSim in fp32


def get_simulated_size_bytes(module):
    return MODULE_BYTES.get(type(module).__name__, DISTANCE_BYTES)


class SimulatedGpuManager(ModelManager):
    def __init__(self, capacity_bytes):
        super().__init__("cpu")
        self.capacity_bytes = capacity_bytes
        self.load_counts = Counter()
        self.peak_bytes = 0

    def load_to_device(self, module, *args):
        self.load_counts[type(module).__name__] += module not in self._loaded_modules
        super().load_to_device(module, *args)
        self.peak_bytes = max(self.peak_bytes, self.count_used_bytes())

    def count_used_bytes(self):
        return sum(map(get_simulated_size_bytes, self._loaded_modules))

    def _has_free_memory(self, required_bytes):
        return self.capacity_bytes - self.count_used_bytes() > required_bytes


@pytest.fixture
def render_sliders(monkeypatch, source_image, fast_settings):
    def render(capacity_bytes, instructions):
        monkeypatch.setattr(model_manager, "get_module_size_bytes", get_simulated_size_bytes)
        manager = SimulatedGpuManager(capacity_bytes)
        editor = load_editor("miniature", axis="velocity", model_manager=manager)
        for instruction in instructions:
            make_slider(editor, source_image, instruction, replace(fast_settings, frames=2, megapixels=0.006))
        return manager

    return render


def test_each_model_is_loaded_once_for_a_slider_on_12_gb(render_sliders):
    manager = render_sliders(11.5e9, ["Make it night"])
    assert list(manager.load_counts.values()) == [1, 1, 1, 1]
    assert manager.peak_bytes < 11.5e9 - 2e9


@pytest.mark.parametrize(("capacity_bytes", "expected_count"), [(11.5e9, 2), (24e9, 1)])
def test_only_a_new_instruction_evicts_and_only_when_memory_is_short(render_sliders, capacity_bytes, expected_count):
    manager = render_sliders(capacity_bytes, ["Make it night", "Add fog", "Make it night"])
    assert manager.load_counts == {
        "Flux2Transformer2DModel": expected_count,
        "Qwen3Model": expected_count,
        "AutoencoderKLFlux2": 1,
        "RmseDistance": 1,
    }


@pytest.mark.parametrize(("recommended_bytes", "is_evicted"), [(11.5e9, True), (23e9, False)], ids=["16 GB", "32 GB"])
def test_mac_evicts_the_text_encoder_when_memory_is_short(monkeypatch, recommended_bytes, is_evicted):
    text_encoder, transformer = (torch.nn.Module() for _ in range(2))  # they have no tensors, so they move anywhere
    sizes = {text_encoder: MODULE_BYTES["Qwen3Model"], transformer: MODULE_BYTES["Flux2Transformer2DModel"]}
    manager = ModelManager("mps")
    monkeypatch.setattr(model_manager, "get_module_size_bytes", sizes.get)
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: None)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: recommended_bytes)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: sum(map(sizes.get, manager._loaded_modules)))
    manager.load_to_device(text_encoder)
    manager.load_to_device(transformer)
    assert (text_encoder not in manager._loaded_modules) == is_evicted


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_eviction_respects_the_cuda_memory_limit():
    manager = ModelManager("cuda")
    modules = [torch.nn.Embedding.from_pretrained(torch.empty(1000, 1_000_000)) for _ in range(2)]  # 4 GB each
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 7e9) / torch.cuda.mem_get_info()[1])
    try:
        for module in modules:
            manager.load_to_device(module)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert [module.weight.device.type for module in modules] == ["cpu", "cuda"]
