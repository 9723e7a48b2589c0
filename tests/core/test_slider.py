"""`make_slider`, on the miniature and a held-out image."""

from dataclasses import replace

import pytest
import torch

from tests.support.measurements import compute_cielab_steps, compute_cv, compute_root_lpips_steps, record_passes
from tests.support.references import render_raw_frame, resize_image
from unislider_core import (
    Settings,
    UniSliderError,
    make_slider,
)
from unislider_core.adapters.adapter import LoraWeights
from unislider_core.axes.adapter import AdapterAxis
from unislider_core.config.model_registry import MODELS
from unislider_core.pipeline.warnings import collect_warnings


@pytest.fixture(scope="module")
def default_slider(editor, source_image):
    """A slider with the default settings."""
    return make_slider(editor, source_image, "Make it night")


def test_default_slider_runs_from_the_source_to_the_edit(default_slider, source_image):
    frames = list(default_slider.compose_frames())
    assert torch.equal(frames[0], source_image)
    assert frames[-1].mean() < 0.4 * source_image.mean()
    assert default_slider.render_count <= 13
    assert default_slider.notes == (MODELS["miniature"].warning,)


def test_default_slider_has_even_cielab_steps(default_slider):
    steps = compute_cielab_steps(default_slider.compose_frames())
    assert compute_cv(steps) <= 0.3
    assert steps.max() / steps.sum() <= 0.16


def test_default_slider_has_even_root_lpips_steps(default_slider, cpu_model_manager):
    assert compute_cv(compute_root_lpips_steps(default_slider.compose_frames(), cpu_model_manager)) <= 0.28


def test_uneven_slider_reports_its_visible_steps(editor, source_image, fast_settings):
    settings = replace(fast_settings, frames=6, placement="uniform")
    slider = make_slider(editor.with_axis("velocity"), source_image, "Make it night", settings)
    steps = compute_cielab_steps(slider.compose_frames())
    assert [stop.step for stop in slider.stops[1:]] == pytest.approx((steps / steps.sum()).tolist(), abs=0.03)
    assert slider.notes[-1].startswith("The slider is uneven")


@pytest.mark.parametrize("placement", ["bisect", "dense", "uniform"])
def test_other_placements_default_to_progress_spacing(editor, placement):
    assert editor.resolve_settings(Settings(placement=placement)).spacing == "progress"


def test_velocity_slider_takes_at_most_16_passes(velocity_slider, source_image):
    request = velocity_slider.request
    with record_passes(velocity_slider.editor) as passes:
        make_slider(velocity_slider.editor, source_image, "Add fog", request.settings)
    assert 13 <= len(passes) <= 16


def test_budget_below_the_frame_count_is_rejected(editor, source_image):
    with pytest.raises(UniSliderError, match="budget must be at least 10 renders for 11 frames, got 6"):
        make_slider(editor, source_image, "Add fog", Settings(budget=6))


def scale_adapter(editor, factor):
    layers = {name: LoraWeights(layer.down, factor * layer.up) for name, layer in editor.adapter.layers.items()}
    return replace(editor, axis=AdapterAxis(replace(editor.adapter, layers=layers)))


def test_weak_adapter_is_reported(editor, source_image, fast_settings):
    slider = make_slider(scale_adapter(editor, 0.3), source_image, "Make it night", replace(fast_settings, frames=6))
    assert any("does not fit this edit" in note for note in slider.notes)
    assert slider.stops[1].blended
    assert slider.stops[1].progress == pytest.approx(0.2, abs=0.01)


def test_nan_output_raises_without_changing_the_model(editor, source_image, fast_settings):
    before = render_raw_frame(editor, resize_image(source_image, 64, 64), "Add fog", 1.0)
    with pytest.raises(UniSliderError, match="NaN"):
        make_slider(scale_adapter(editor, torch.nan), source_image, "Add fog", fast_settings)
    assert torch.equal(render_raw_frame(editor, resize_image(source_image, 64, 64), "Add fog", 1.0), before)


def test_adapter_metadata_cannot_name_code_to_import(editor, source_image):
    adapter = replace(editor.adapter, metadata=replace(editor.adapter.metadata, distance="os:abort"))
    with pytest.raises(UniSliderError, match="choose a distance"):
        make_slider(editor.with_axis("adapter", adapter), source_image, "Add fog")


@pytest.mark.parametrize("changes", [{"verdict": "undertrained"}, {"verdict": None, "mean_curve": (0.69, 1.0)}])
def test_undertrained_adapter_is_named_instead_of_the_edit(editor, default_slider, changes):
    adapter = replace(editor.adapter, metadata=replace(editor.adapter.metadata, trained_steps=20, **changes))
    *_, warning = collect_warnings(editor.with_axis("adapter", adapter), default_slider.path, progress_at_zero=0.69)
    assert "is undertrained at 20 steps" in warning
