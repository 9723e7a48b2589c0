"""The `morph` axis: one stock edit, and no further pass."""

from dataclasses import replace

import pytest
import torch

from tests.support.measurements import compute_cielab_steps, compute_cv, record_passes
from tests.support.references import resize_image
from unislider_core import Editor, Settings, animate, eased, edit, make_slider, pick, render_grid

SETTINGS = Settings(megapixels=0.012, distance="cielab")


@pytest.fixture(scope="module")
def photo(source_image):
    return resize_image(source_image, 128, 192)


@pytest.fixture(scope="module")
def morph_editor(editor):
    return editor.with_axis("morph")


@pytest.fixture(scope="module")
def morph_slider(morph_editor, photo):
    return make_slider(morph_editor, photo, "Make it night", SETTINGS)


def test_auto_without_an_adapter_is_morph_with_raw_strengths_on_velocity(editor, photo, monkeypatch):
    monkeypatch.setattr(editor.backbone, "info", replace(editor.backbone.info, adapter=None, distance="dreamsim"))
    auto_editor = Editor(editor.backbone).with_axis("auto")
    assert auto_editor.axis.name == "morph"
    assert auto_editor.resolve_settings(Settings()).distance == "dinov2+cielab"
    actual, expected = (
        edit(other, photo, "Add fog", 0.5, SETTINGS, raw=True).picture()
        for other in (auto_editor, editor.with_axis("velocity"))
    )
    assert torch.equal(actual, expected)


def test_slider_takes_4_passes_and_its_frames_none(morph_editor, photo):
    with record_passes(morph_editor) as passes:
        slider = make_slider(morph_editor, photo, "Add fog", SETTINGS)
        pick(slider, 0.37, exact=True)
        animate(slider, eased(4))
    assert len(passes) == 4


def test_full_edit_is_the_stock_edit(editor, morph_slider, photo):
    expected = edit(editor, photo, "Make it night", 1, SETTINGS).stop.frame
    assert torch.equal(morph_slider.stops[-1].frame, expected)


def test_steps_are_even(morph_slider):
    assert compute_cv(compute_cielab_steps(morph_slider.compose_frames())) < 0.05


@pytest.mark.parametrize("value", [-0.2, 0.45])
def test_single_edit_is_a_pick_from_the_slider_in_4_passes(morph_editor, morph_slider, photo, value):
    with record_passes(morph_editor) as passes:
        result = edit(morph_editor, photo, "Make it night", value, replace(SETTINGS, frames=3))
    assert len(passes) == 4
    assert torch.equal(result.picture(), pick(morph_slider, value).picture())


def test_raw_strength_is_the_weight(morph_editor, morph_slider, photo):
    actual = edit(morph_editor, photo, "Make it night", 0.25, SETTINGS, raw=True).picture()
    assert actual.mean() == pytest.approx(photo.lerp(pick(morph_slider, 1).picture(), 0.25).mean().item(), abs=0.005)


@pytest.mark.parametrize("placement", ["aimed", "bisect", "dense", "uniform"])
def test_each_placement_of_the_paper_gives_increasing_progress(morph_editor, photo, placement):
    settings = replace(SETTINGS, frames=4, placement=placement, spacing="progress")
    progress = torch.tensor([stop.progress for stop in make_slider(morph_editor, photo, "Add fog", settings).stops])
    assert progress.diff().gt(0.15).all()


def test_mask_confines_the_morph(morph_editor, photo):
    mask = torch.zeros(photo.shape[1:])
    mask[20:100, 30:120] = 1
    actual = pick(make_slider(morph_editor, photo, "Make it night", SETTINGS, mask=mask), 0.65).picture()
    assert torch.equal(actual[:, mask == 0], photo[:, mask == 0])
    assert actual[:, mask == 1].mean() < 0.8 * photo[:, mask == 1].mean()


def test_grid_takes_one_edit_across_and_one_for_each_column(morph_editor, photo):
    with record_passes(morph_editor) as passes:
        render_grid(morph_editor, photo, ("Make it sepia", "Add fog"), replace(SETTINGS, frames=2))
    assert len(passes) == 4 * 3
