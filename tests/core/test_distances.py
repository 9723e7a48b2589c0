from functools import partial

import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file
from torchmetrics.functional.image import learned_perceptual_image_patch_similarity

from tests.support.references import resize_image
from unislider_core.distances.base import resize_to_224
from unislider_core.distances.registry import load_distance
from unislider_core.model_manager import ModelManager
from unislider_core.storage.hub import download_snapshot


@pytest.mark.parametrize(
    "name",
    [
        "dreamsim",
        "dinov2",
        "lpips",
        "dinov2+cielab",
        "cielab",
        "rmse",
        "histogram",
        "unislider_core.distances.pixel:RmseDistance",
    ],
)
def test_distance_grows_differentiably_from_zero(name, source_image, cpu_model_manager, request):
    hub_directory = torch.hub.get_dir()
    model_manager = cpu_model_manager
    if name == "dreamsim":
        model_manager = ModelManager("cpu", request.getfixturevalue("dreamsim_models_directory"))
    with torch.inference_mode():  # as in ComfyUI
        distance = load_distance(name, model_manager)
    image = resize_image(source_image, 96, 128)[None]
    strengths = torch.tensor([0.3, 0.9], requires_grad=True)
    source = distance.embed(image)
    actual = distance.between(source, distance.embed(image.lerp(1 - image.flip(3), strengths.view(2, 1, 1, 1) / 2)))
    assert distance.between(source, source) == 0
    assert 0 < actual[0] < actual[1]
    assert torch.autograd.grad(actual.sum(), strengths)[0].ne(0).all()
    assert torch.hub.get_dir() == hub_directory


def test_lpips_matches_torchmetrics(source_image, cpu_model_manager, monkeypatch):
    """The reference loads the hub's VGG16 through timm, because torchvision's own download is not on the hub."""
    distance = load_distance("lpips", cpu_model_manager)
    snapshot = download_snapshot("timm/vgg16.tv_in1k", ["model.safetensors"], cpu_model_manager.models_directory)
    with torch.device("meta"):  # initialising the classifier takes seconds
        vgg = timm.create_model("vgg16")
    vgg.load_state_dict(load_file(snapshot / "model.safetensors"), assign=True)
    monkeypatch.setattr(torchvision.models, "vgg16", lambda **_: vgg)
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))  # torchmetrics' file is not a zip
    first = resize_to_224(source_image[None])
    second = first.flip(3)
    expected = learned_perceptual_image_patch_similarity(first, second, "vgg", normalize=True)
    assert distance(first, second).item() == pytest.approx(expected.item(), rel=1e-4)
