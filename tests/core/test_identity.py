"""What `get_identity` distinguishes on diffusers, and a training run's use of it."""

import shutil
from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

from tests.support.small_models import MINIATURE_MODEL_DIRECTORY
from tests.support.trainers import TINY_CONFIG, make_trainer
from unislider_core import ModelSettings, UniSliderError, load_editor, to_image

RELEASED_FINGERPRINT = "983ff9a465378026486ffa1d"  # in tests/data/formats/slider-v2


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(MINIATURE_MODEL_DIRECTORY, tmp_path / "model")


def test_identity_has_the_released_fingerprint_and_resolved_settings(editor):
    expected = {"model_fingerprint": RELEASED_FINGERPRINT, "precision": "fp32", "num_inference_steps": 4}
    assert editor.backbone.get_identity() == expected | {"patches_digest": None}


def test_precision_changes_the_identity_and_macos_sidecar_does_not(editor, model_directory):
    (model_directory / "vae/._diffusion_pytorch_model.safetensors").write_bytes(b"\0\5\26\7")
    identity = load_editor(ModelSettings(str(model_directory), "fp8")).backbone.get_identity()
    assert identity == editor.backbone.get_identity() | {"precision": "fp8"}


def test_run_does_not_resume_on_other_weights(model_directory, source_image, tmp_path):
    to_image(source_image).save(tmp_path / "cat.png")
    (tmp_path / "cat.txt").write_text("Add fog")
    config = replace(TINY_CONFIG, model=str(model_directory), precision="fp32")
    trainer = make_trainer(config, tmp_path, tmp_path / "run")
    trainer.train_step()
    trainer.checkpoint_manager.save_checkpoint(1, trainer.lora_model.parameters, trainer.optimizer)
    path = model_directory / "vae/diffusion_pytorch_model.safetensors"
    save_file({key: 0.9 * value if value.ndim > 1 else value.clone() for key, value in load_file(path).items()}, path)
    with pytest.raises(UniSliderError, match="was trained on other weights"):
        make_trainer(config, tmp_path, tmp_path / "run").prepare()
