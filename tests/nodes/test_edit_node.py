"""The Edit node, in a real ComfyUI."""

import json
import re

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.comfy_server import Graph, NodeError
from tests.support.commands import SOURCE_IMAGE_PATH, read_python_samples
from tests.support.graphs import FAST_INPUTS, add_edit, add_miniature_backbone
from tests.support.paths import REPOSITORY_ROOT
from tests.support.references import resize_image
from unislider_core import read_photo

IMAGE_SIZE = (64, 96)


@pytest.fixture(scope="module")
def source_images():
    """[3, H, W, 3]."""
    images = (read_photo(REPOSITORY_ROOT / f"photos/{name}.jpg") for name in ("cat", "pagoda", "coffee"))
    return torch.stack([resize_image(image, *IMAGE_SIZE) for image in images]).movedim(1, -1)


def run_edit(server, images, mask=None, **inputs):
    """Return the output batch, and the node's notes as one string."""
    graph = Graph()
    if mask is not None:
        inputs["mask"] = server.add_tensor_input(graph, mask)
    edited = add_edit(graph, add_miniature_backbone(graph), server.add_tensor_input(graph, images), **inputs)
    (batch,) = server.compute_tensors(graph, edited)
    return batch, " ".join(server.outputs[edited[0]]["text"])


def test_photos_of_batch_reach_same_progress(server, source_images):
    partial_edits, _ = run_edit(server, source_images[:2], amount=0.6, spacing="progress")
    full_edits, _ = run_edit(server, source_images[:2], amount=1)
    progress = [
        float(partial.dist(source) / full.dist(source))
        for partial, full, source in zip(partial_edits, full_edits, source_images[:2], strict=True)
    ]
    assert progress == pytest.approx([0.6, 0.6], abs=0.03)


def test_alpha_is_unchanged(server, source_images):
    alpha = torch.rand(2, *IMAGE_SIZE, 1)
    batch, _ = run_edit(server, torch.cat([source_images[:2], alpha], -1), amount=1)
    assert torch.equal(batch[..., 3:], alpha)


def test_small_budget_is_accepted(server, source_images):
    batch, _ = run_edit(server, source_images[:1], budget=6)
    assert batch.mean() < 0.8 * source_images[:1].mean()


@pytest.mark.parametrize(
    ("image_scale", "mask_value", "cause"),
    [(1, 0, "The mask is empty"), (255, 1, "values in 0..1"), (torch.nan, 1, "NaN")],
    ids=["empty mask", "0 to 255", "NaN"],
)
def test_invalid_photo_does_not_fail_batch(server, source_images, image_scale, mask_value, cause):
    images = source_images.clone()
    images[1] *= image_scale
    masks = torch.ones(3, *IMAGE_SIZE)
    masks[1] = mask_value
    batch, notes = run_edit(server, images, masks, amount=1)
    assert re.match(f"Photo 2 is left out.*{cause}", notes)
    assert len(batch) == 2
    assert (batch.mean((1, 2, 3)) < 0.6 * images[::2].mean((1, 2, 3))).all()


def test_invalid_photo_does_not_fail_list(server, source_images):
    images = source_images * torch.tensor([1, 255, 1])[:, None, None, None]
    graph = Graph()
    image_list = graph.add("RebatchImages", images=server.add_tensor_input(graph, images), batch_size=1)
    edited = add_edit(graph, add_miniature_backbone(graph), image_list, amount=1)
    (batch,) = server.compute_tensors(graph, graph.add("RebatchImages", images=edited, batch_size=3))
    assert server.outputs[edited[0]]["text"][0].startswith("Photo 2 is left out.")
    assert (batch.mean((1, 2, 3)) < 0.6 * images[::2].mean((1, 2, 3))).all()


def test_photo_that_runs_out_of_memory_is_left_out(server, source_images):
    graph = Graph()
    backbone = graph.add("OutOfMemoryBackbone", backbone=add_miniature_backbone(graph), failing_photo=1)
    edited = add_edit(graph, backbone, server.add_tensor_input(graph, source_images[:2]), amount=1)
    (batch,) = server.compute_tensors(graph, edited)
    assert server.outputs[edited[0]]["text"][0].startswith("Photo 1 is left out. OutOfMemoryError")
    assert torch.equal(batch, run_edit(server, source_images[1:2], amount=1)[0])


def test_only_another_amount_takes_no_render(server, source_images):
    def run_on_morph_axis(amount, image_index=0):
        graph = Graph()
        backbone = graph.add("UniSliderLoadBackbone", model="miniature", axis="morph")
        backbone = graph.add("OutOfMemoryBackbone", backbone=backbone, failing_photo=2)
        image = server.add_tensor_input(graph, source_images[image_index][None])
        return server.compute_tensors(graph, add_edit(graph, backbone, image, amount=amount))[0]

    assert run_on_morph_axis(0.6).mean() < run_on_morph_axis(0.45).mean() < source_images[0].mean()
    with pytest.raises(NodeError, match="out of memory"):
        run_on_morph_axis(0.45, image_index=1)


def test_http_sample_runs(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.open(SOURCE_IMAGE_PATH).resize((90, 60)).save("photo.jpg")
    sample, url_count = re.subn(r"http://[\d.:]+", server.url, read_python_samples("docs/programs.md")[1])
    assert url_count == 1
    sample = sample.replace('"seed": 0', json.dumps(FAST_INPUTS).strip("{}"))
    exec(sample, {})
    assert Image.open("night.png").size == (90, 60)
    assert np.mean(Image.open("night.png")) < 0.8 * np.mean(Image.open("photo.jpg"))


def test_node_fails_if_every_photo_fails(server, source_images):
    with pytest.raises(NodeError, match="The mask is empty"):
        run_edit(server, source_images, torch.zeros(1, *IMAGE_SIZE))


@pytest.mark.parametrize("channel_count", [1, 2], ids=["grey", "grey with alpha"])
def test_grey_image_equals_its_rgb_copy(server, source_images, channel_count):
    grey_image = source_images[:1, ..., :channel_count]
    rgb_image = torch.cat([grey_image[..., :1]] * 3 + [grey_image[..., 1:]], -1)
    assert torch.equal(run_edit(server, grey_image, amount=1)[0], run_edit(server, rgb_image, amount=1)[0])


def test_fp16_inputs_equal_fp32_inputs(server, source_images):
    image = (source_images[:1] * 255).round() / 255
    mask = torch.zeros(1, *IMAGE_SIZE)
    mask[:, :, :48] = 1
    expected, _ = run_edit(server, image, mask, amount=1)
    assert torch.equal(run_edit(server, image.half(), mask.half(), amount=1)[0], expected)


@pytest.mark.parametrize("shape", [IMAGE_SIZE, (1, *IMAGE_SIZE), (1, 1, *IMAGE_SIZE)], ids=str)
def test_single_mask_applies_to_every_photo(server, source_images, shape):
    mask = torch.zeros(shape)
    mask[..., :48] = 1
    batch, _ = run_edit(server, source_images[:2], mask, amount=1)
    is_changed = (batch != source_images[:2]).any(-1)
    assert not is_changed[..., 48:].any()
    assert is_changed[..., :40].all()


def test_small_overshoot_is_accepted(server, source_images):
    image = source_images[:1] * 1.4 - 0.2
    batch, _ = run_edit(server, image, amount=1)
    expected, _ = run_edit(server, image.clamp(0, 1), amount=1)
    assert (batch - expected).abs().mean() < 0.02


def test_signed_range_is_rejected(server):
    image = torch.linspace(-1, 1, 32).expand(1, 3, 32, 32).movedim(1, -1)
    with pytest.raises(NodeError, match=r"values in 0\.\.1, got -1\.\.1"):
        run_edit(server, image)
