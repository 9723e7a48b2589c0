"""The Qwen backbone, on small random weights in the real classes."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
from diffusers import (
    AutoencoderKLQwenImage,
    FlowMatchEulerDiscreteScheduler,
    QwenImageEditPlusPipeline,
    QwenImageTransformer2DModel,
)
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus
from safetensors.torch import save_file
from transformers import (
    Qwen2_5_VLConfig,
    Qwen2_5_VLForConditionalGeneration,
    Qwen2Tokenizer,
    Qwen2VLImageProcessor,
    Qwen2VLProcessor,
    Qwen2VLVideoProcessor,
)

from scripts.install_comfyui import COMFYUI_DIRECTORY
from tests.support.references import render_raw_frame, resize_image
from tests.support.trainers import make_trainer
from training.lora.config import TrainingConfig
from unislider_core import ModelSettings, UniSliderError, load_editor, to_image
from unislider_core.backbones.qwen import FAMILY
from unislider_core.config.model_registry import MODELS

LIGHTNING_NAME = "Lightning-4steps.safetensors"


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("qwen")
    torch.manual_seed(0)
    layers = {"hidden_size": 16, "intermediate_size": 16}
    rope = {"rope_type": "default", "mrope_section": [1, 1, 2], "rope_theta": 1e6}
    text_config = layers | {
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "rope_parameters": rope,
    }
    config = Qwen2_5_VLConfig(
        text_config=text_config, vision_config=layers | {"depth": 1, "num_heads": 2, "out_hidden_size": 16}
    )
    tokenizer = Qwen2Tokenizer.from_pretrained(COMFYUI_DIRECTORY / "comfy/text_encoders/qwen25_tokenizer")
    scheduler = FlowMatchEulerDiscreteScheduler(
        use_dynamic_shifting=True, base_shift=math.log(3), max_shift=math.log(3)
    )
    QwenImageEditPlusPipeline(
        scheduler=scheduler,
        vae=AutoencoderKLQwenImage(base_dim=8, num_res_blocks=1),
        text_encoder=Qwen2_5_VLForConditionalGeneration(config),
        tokenizer=tokenizer,
        processor=Qwen2VLProcessor(Qwen2VLImageProcessor(), tokenizer, Qwen2VLVideoProcessor()),
        transformer=QwenImageTransformer2DModel(num_layers=2, num_attention_heads=1, joint_attention_dim=16),
    ).save_pretrained(directory)
    layer = "transformer_blocks.0.attn.to_v"  # in the published Lightning files' layout
    tensors = {
        "lora_down.weight": torch.randn(4, 128),
        "lora_up.weight": torch.randn(128, 4),
        "alpha": torch.tensor(0.5),
    }
    save_file({f"{layer}.{key}": value for key, value in tensors.items()}, directory / LIGHTNING_NAME)
    save_file(
        {
            f"transformer.{layer}.lora_A.weight": torch.randn(2, 128),
            f"transformer.{layer}.lora_B.weight": torch.randn(128, 2),
        },
        directory / "adapter.safetensors",
    )
    return directory


def test_qwen_matches_its_pipeline_with_lightning_at_scale_1(
    model_directory, source_image, cpu_model_manager, monkeypatch
):
    monkeypatch.setattr(pipeline_qwenimage_edit_plus, "VAE_IMAGE_SIZE", 64 * 96)  # else it resizes to one megapixel
    pipeline = QwenImageEditPlusPipeline.from_pretrained(model_directory)
    pipeline.load_lora_weights(model_directory / LIGHTNING_NAME, adapter_name="lightning")
    pipeline.load_lora_weights(model_directory / "adapter.safetensors", adapter_name="adapter")
    image = resize_image(source_image, 64, 96)
    settings = ModelSettings(str(model_directory), "fp32", lightning=model_directory / LIGHTNING_NAME)
    editor = load_editor(settings, model_directory / "adapter.safetensors", model_manager=cpu_model_manager)

    @cache
    def render_reference(lightning_scale, adapter_scale):
        pipeline.set_adapters(["lightning", "adapter"], [lightning_scale, adapter_scale])
        options = {"num_inference_steps": 4, "true_cfg_scale": 1, "generator": torch.Generator().manual_seed(0)}
        return pipeline(to_image(image), "Add fog", height=64, width=96, output_type="pt", **options).images

    assert (render_raw_frame(editor, image, "Add fog", 1.0) - render_reference(1, 0)).abs().max() < 1e-5
    assert (render_raw_frame(editor, image, "Add fog", 0.3) - render_reference(1, 0.7)).abs().max() < 1e-5
    assert (render_reference(1, 0) - render_reference(0, 0)).abs().max() > 1e-3
    assert (render_reference(1, 0) - render_reference(1, 0.7)).abs().max() > 1e-3


@pytest.mark.parametrize(
    ("name", "lightning_steps", "expected"),
    [("Lightning-8steps.safetensors", None, 8), ("Lightning-8steps.safetensors", 6, 6), ("renamed.safetensors", 8, 8)],
)
def test_step_count_comes_from_the_setting_or_the_file_name(model_directory, name, lightning_steps, expected):
    settings = ModelSettings(str(model_directory), lightning=Path(name), lightning_steps=lightning_steps)
    assert FAMILY.resolve_lightning(MODELS["qwen-edit"], settings, model_directory).lightning_steps == expected


def test_sigmas_have_the_step_count_of_the_lightning_lora(model_directory):
    settings = ModelSettings(str(model_directory), lightning=model_directory / LIGHTNING_NAME, lightning_steps=6)
    assert len(load_editor(settings).backbone.get_sigmas(torch.empty(1, 16, 8, 8), "stock")) == 7


@pytest.mark.parametrize(
    ("lightning_path", "flag"), [(None, "--lightning FILE"), (Path("a.safetensors"), "--lightning-steps")]
)
def test_unknown_lightning_lora_or_step_count_is_rejected(model_directory, lightning_path, flag):
    with pytest.raises(UniSliderError, match=flag):
        load_editor(ModelSettings(str(model_directory), lightning=lightning_path))


def test_train_step_updates_the_qwen_lora(model_directory, source_image, tmp_path):
    to_image(source_image).save(tmp_path / "cat.png")
    (tmp_path / "cat.txt").write_text("Add fog")
    config = TrainingConfig(str(model_directory), "fp32", lightning=model_directory / LIGHTNING_NAME)
    trainer = make_trainer(replace(config, megapixels=0.004, distance="rmse", rank=2), tmp_path, tmp_path / "run")
    trainer.prepare()
    assert trainer.train_step() > 0
    assert any(layer.up.any() for layer in trainer.lora_model.get_lora_weights().values())
