"""DreamSim's real code, on narrow random weights."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from unislider_core import UniSliderError
from unislider_core.distances import dreamsim
from unislider_core.distances.base import resize_to_224
from unislider_core.distances.registry import load_distance
from unislider_core.model_manager import ModelManager


def test_distance_matches_the_dreamsim_package(dreamsim_models_directory, source_image, monkeypatch):
    import dreamsim as package
    from dreamsim.feature_extraction.extractor import ViTExtractor
    from dreamsim.feature_extraction.vision_transformer import vit_base

    directory = dreamsim_models_directory / "dreamsim"
    create_model = ViTExtractor.create_model

    def create_model_without_torch_hub(model_type, load_dir):
        if model_type != "dino_vitb16":
            return create_model(model_type, load_dir)
        model = vit_base(patch_size=16)
        model.load_state_dict(torch.load(directory / "checkpoints/dino_vitbase16_pretrain.pth"))
        return model

    monkeypatch.setattr(ViTExtractor, "create_model", create_model_without_torch_hub)
    reference, _ = package.dreamsim(device="cpu", cache_dir=str(directory))
    first = source_image[None]
    second = first.flip(3) / 2
    with torch.no_grad():
        expected = reference(resize_to_224(first), resize_to_224(second))
        actual = dreamsim.DreamSimDistance(ModelManager("cpu", dreamsim_models_directory))(first, second)
    assert expected > 0.01
    assert actual.item() == pytest.approx(expected.item(), rel=1e-4)


def test_load_raises_when_lora_keys_do_not_match(dreamsim_models_directory, tmp_path):
    shutil.copytree(
        dreamsim_models_directory / "dreamsim",
        tmp_path / "dreamsim",
        copy_function=lambda target, link: Path(link).symlink_to(target),
    )
    lora_path = tmp_path / "dreamsim/ensemble_lora/adapter_model.safetensors"
    tensors = {key.replace("extractor_list", "other"): value for key, value in load_file(lora_path).items()}
    lora_path.unlink()
    save_file(tensors, lora_path)
    with pytest.raises(UniSliderError, match=r"^DreamSim could not be loaded.*keys in ensemble_lora do not match"):
        load_distance("dreamsim", ModelManager("cpu", tmp_path))


def test_load_reports_out_of_memory(dreamsim_models_directory, monkeypatch):
    monkeypatch.setattr(dreamsim, "_load_ensemble", lambda _: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(UniSliderError, match=r"^DreamSim could not be loaded: out of memory"):
        load_distance("dreamsim", ModelManager("cpu", dreamsim_models_directory))
