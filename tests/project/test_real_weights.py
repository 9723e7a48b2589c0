"""`make test-real`: the same behaviour on Klein's and DreamSim's real weights, which it downloads.

UNISLIDER_MODEL names another model or directory, and UNISLIDER_ADAPTER an adapter.
"""

import os

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

from tests.support.references import load_reference_pipeline, render_raw_frame, render_reference_frame, resize_image
from tests.support.trainers import make_trainer
from training.lora.config import TrainingConfig
from unislider_core import Settings, load_editor, make_slider, to_image
from unislider_core.backbones.loading import resolve_model_path
from unislider_core.distances.registry import load_distance
from unislider_core.model_manager import get_default_model_manager
from unislider_core.storage.download import download_file

pytestmark = pytest.mark.real
MODEL = os.environ.get("UNISLIDER_MODEL", "klein-4b")
DREAMSIM_IMAGES_URL = "https://raw.githubusercontent.com/ssundaram21/dreamsim/main/images"


@pytest.fixture
def real_editor():
    return load_editor(MODEL, os.environ.get("UNISLIDER_ADAPTER"))


@pytest.mark.parametrize(("name", "expected"), [("img_a_1.png", 0.4453), ("img_b_1.png", 0.2756)])
def test_dreamsim_matches_the_distances_in_its_readme(tmp_path, name, expected):
    def download_image(name):
        download_file(f"{DREAMSIM_IMAGES_URL}/{name}", tmp_path / name, lambda *_: None)
        image = Image.open(tmp_path / name).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC)  # as demo.py
        return to_tensor(image)[None].to(model_manager.device)

    model_manager = get_default_model_manager()
    distance = load_distance("dreamsim", model_manager)
    model_manager.load_to_device(distance)
    assert distance(download_image("ref_1.png"), download_image(name)).item() == pytest.approx(expected, abs=2e-3)


def test_strength_1_matches_the_reference_pipeline(real_editor, source_image):
    image = resize_image(source_image, 256, 384)
    backbone = real_editor.backbone
    actual = render_raw_frame(real_editor, image, "Make it night", 1.0)
    backbone.model_manager.offload(backbone.transformer)
    backbone.model_manager.offload(backbone.pipeline.text_encoder)
    model_path = resolve_model_path(backbone.info, backbone.model_manager)
    pipeline = load_reference_pipeline(model_path, backbone.transformer.dtype)
    if backbone.model_manager.device.type != "cpu":
        pipeline.enable_model_cpu_offload()
    expected = render_reference_frame(pipeline, [image], "Make it night")
    assert (actual - expected).abs().mean() < 2e-3  # half an 8-bit level, in bf16


def test_masked_slider_has_even_progress_inside_the_mask_only(real_editor, source_image):
    mask = torch.zeros(source_image.shape[1:])
    mask[:, :300] = 1
    slider = make_slider(real_editor, source_image, "Make it night", Settings(spacing="progress", budget=15), mask=mask)
    frames = list(slider.compose_frames())
    assert [stop.progress for stop in slider.stops] == pytest.approx(np.linspace(0, 1, 11), abs=0.05)
    assert all(torch.equal(frame[..., 300:], source_image[..., 300:]) for frame in frames)
    assert frames[-1].mean() < frames[0].mean()


def test_uniformity_loss_is_zero_only_at_strength_1(source_image, tmp_path):
    to_image(source_image).save(tmp_path / "cat.png")
    (tmp_path / "cat.txt").write_text("Make it night")
    trainer = make_trainer(TrainingConfig(MODEL), tmp_path, tmp_path / "run")
    trainer.prepare()
    assert trainer.objective.compute_uniformity_loss(trainer.dataset[trainer.sampler.train_pairs[0]], 1.0) < 1e-8
    assert trainer.train_step() > 1e-8
