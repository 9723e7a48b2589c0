"""The adapter, velocity and lora axes."""

from types import SimpleNamespace

import pytest
import torch

from tests.support.measurements import compute_cv, compute_root_lpips_steps, record_passes
from tests.support.references import render_raw_frame, resize_image
from unislider_core import Settings, UniSliderError, load_editor, make_slider, read_adapter
from unislider_core.adapters.adapter import Adapter, AdapterMetadata, LoraWeights
from unislider_core.axes.lora import prepend_neutral_prompt
from unislider_core.axes.velocity import VelocityAxis
from unislider_core.config.model_registry import MINIATURE_DIRECTORY


@pytest.mark.parametrize(
    ("sigmas", "expected"), [([1, 0.967, 0.908, 0.767, 0], 3), ([1, 0.944, 0.816, 0.228, 0], 2), ([1, 0.5, 0], 0)]
)
def test_velocity_axis_branches_at_the_last_high_sigma(sigmas, expected):
    assert VelocityAxis().count_shared_steps(SimpleNamespace(sigmas=torch.tensor(sigmas))) == expected


def test_velocity_axis_leaves_the_last_step_to_the_model(editor, source_image):
    image = resize_image(source_image, 128, 192)
    velocity = editor.with_axis("velocity")
    backbone = editor.backbone
    start, end = (render_raw_frame(velocity, image, "Make it night", strength) for strength in (0.0, 1.0))
    assert torch.allclose(start, backbone.decode_latents(backbone.encode_image(image[None])).clamp(0, 1), atol=1e-4)

    def record_prediction(_, args, inputs, output):
        tokens = inputs["hidden_states"] - inputs["timestep"] * output[0]
        predictions.append(tokens[:, : 8 * 12].mT.reshape(1, 128, 8, 12))

    predictions = []
    with backbone.transformer.register_forward_hook(record_prediction, with_kwargs=True):
        middle = render_raw_frame(velocity, image, "Make it night", 0.4)
    assert torch.allclose(middle, backbone.decode_latents(predictions[-1]).clamp(0, 1), atol=5e-3)
    assert start.mean() > middle.mean() > 1.05 * end.mean()


def test_shared_steps_run_once(editor, source_image, fast_settings):
    shared_editor = editor.with_axis("adapter", read_adapter(MINIATURE_DIRECTORY / "adapter-shared.safetensors"))
    with record_passes(editor) as passes:
        slider = make_slider(shared_editor, source_image, "Add fog", fast_settings)
    assert len(passes) == 3 + slider.render_count


@pytest.mark.parametrize(("axis", "adapter"), [("velocity", None), ("adapter", "adapter-shared.safetensors")])
def test_shared_steps_do_not_change_strength_1(editor, source_image, axis, adapter):
    shared_editor = editor.with_axis(axis, adapter and read_adapter(MINIATURE_DIRECTORY / adapter))
    image = resize_image(source_image, 64, 96)
    expected = render_raw_frame(editor, image, "Add fog", 1.0)
    assert torch.equal(render_raw_frame(shared_editor, image, "Add fog", 1.0), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"axis": "velocty"}, "axis must be one of auto, adapter, morph, velocity, lora.*'velocty'"),
        ({"axis": "lora"}, "needs an adapter file"),
        ({"axis": "lora", "adapter": "unread", "lora_scale": 0}, "must not be 0"),
        ({"axis": "lora", "adapter": "unread", "lora_scale": float("nan")}, "lora_scale must be between"),
        ({"lora_scale": 2}, "lora axis only"),
    ],
)
def test_load_editor_rejects_invalid_axis_arguments(arguments, message):
    with pytest.raises(UniSliderError, match=message):
        load_editor("miniature", **arguments)


@pytest.mark.parametrize(
    ("words", "expected"),
    [(" ", "keep the image the same"), ("sks", "keep the image the same, sks"), ("Keep the image the same, sks",) * 2],
)
def test_lora_instruction_is_neutral_plus_trigger_words(words, expected):
    assert prepend_neutral_prompt(words) == expected


def test_lora_axis_tells_the_miniature_to_take_no_trigger_words(editor):
    with pytest.raises(UniSliderError, match="leave the instruction empty, got 'Make it night'"):
        editor.with_axis("lora", editor.adapter).normalize_instruction("Make it night")


@pytest.fixture(scope="module")
def night_lora(editor):
    """A LoRA that maps the neutral prompt's embedding toward that of "Make it night". Its effect is a sigmoid."""
    with torch.no_grad():
        neutral, night = (
            editor.backbone.encode_prompt([], text)[0] for text in (prepend_neutral_prompt(""), "Make it night")
        )
    down = (torch.linalg.pinv(neutral, rtol=1e-3) @ (night - neutral)).T
    up = editor.backbone.transformer.context_embedder.weight.detach()
    return Adapter("night", {"context_embedder": LoraWeights(down, -up)}, AdapterMetadata())


def test_lora_axis_halves_the_cv_of_a_plain_sweep(editor, source_image, night_lora, cpu_model_manager):
    lora_editor = editor.with_axis("lora", night_lora, lora_scale=-0.7)
    source_image = resize_image(source_image, 96, 144)
    cvs = {}
    for placement in ("uniform", "aimed"):
        settings = Settings(frames=5, placement=placement, megapixels=0.012, distance="cielab")
        frames = list(make_slider(lora_editor, source_image, "", settings).compose_frames())
        cvs[placement] = compute_cv(compute_root_lpips_steps(frames, cpu_model_manager))
    assert torch.equal(frames[0], source_image)
    assert cvs["aimed"] <= cvs["uniform"] / 2
