import pytest
import torch

from tests.support.references import render_raw_frame, resize_image
from unislider_core import Settings
from unislider_core.axes.baselines import FlowSliderAxis
from unislider_core.pipeline.request import EditRequest


@pytest.mark.parametrize("axis", ["veloedit", "steering", "opacity"])
def test_baseline_darkens_up_to_stock_edit(editor, source_image, axis):
    image = resize_image(source_image, 96, 128)
    expected_brightness = render_raw_frame(editor, image, "Make it night", 1.0).mean().item()
    first_frame = render_raw_frame(editor.with_axis(axis), image, "Make it night", 0.0)
    last_frame = render_raw_frame(editor.with_axis(axis), image, "Make it night", 1.0)
    assert first_frame.mean() > last_frame.mean()
    assert last_frame.mean().item() == pytest.approx(expected_brightness, abs=0.03)


def test_slideredit_at_half_strength_equals_stock_edit(editor, source_image):
    image = resize_image(source_image, 64, 64)
    expected = render_raw_frame(editor, image, "Add fog", 1.0)
    assert torch.equal(render_raw_frame(editor.with_axis("slideredit"), image, "Add fog", 0.5), expected)


@pytest.fixture
def flowslider_calls(editor, source_image, monkeypatch):
    """The latents and sigma of FlowSlider's transformer passes at two strengths, and the sampling context."""
    settings = Settings(megapixels=0.004, distance="rmse")
    context = EditRequest.create(editor, source_image, "Add fog", settings, None, ()).prepare_sampling_context(
        editor.backbone
    )
    calls = []

    def predict_zero_velocity(transformer, prompt_embeds, reference_latents, latents, sigma):
        calls.append((latents, sigma))
        return torch.zeros_like(latents)

    monkeypatch.setattr(editor.backbone.family, "predict_velocity", predict_zero_velocity)
    render = FlowSliderAxis("keep the image the same", "Add fog").prepare_renderer(context, context.noise)
    render(0.0)
    render(1.0)
    return calls[::3], context


def test_flowslider_skips_first_of_four_steps(flowslider_calls):
    calls, context = flowslider_calls
    assert [float(sigma) for _, sigma in calls] == context.sigmas[1:4].tolist() * 2


def test_flowslider_draws_independent_noise_for_each_step(flowslider_calls):
    calls, context = flowslider_calls
    noises = torch.stack(
        [(latents - (1 - sigma) * context.source_latents).flatten() / sigma for latents, sigma in calls]
    )
    expected_correlation = torch.eye(3).repeat(2, 2)  # independent across steps, and equal across strengths
    torch.testing.assert_close(noises.corrcoef(), expected_correlation, atol=0.1, rtol=0)
