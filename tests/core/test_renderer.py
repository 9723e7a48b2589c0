"""Frames of the miniature through the Python API: size, masks, transparency, detail and input validation."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.references import resize_image
from tests.support.synthetic_edits import add_drift, make_scripted_editor, paint_patch
from unislider_core import Settings, UniSliderError, edit, make_slider, pick
from unislider_core.images.geometry import Box

LARGE_SIZE = (1200, 1800)
TOP_LEFT_PATCH = Box(100, 120, 184, 210)
BOTTOM_RIGHT_PATCH = Box(1000, 1600, 1084, 1690)


def make_mask(size, *boxes):
    mask = torch.zeros(size)
    for box in boxes:
        box.crop(mask).fill_(1)
    return mask


@pytest.fixture(scope="module")
def large_image(source_image):
    return resize_image(source_image, *LARGE_SIZE)


@pytest.fixture
def render_night(editor, fast_settings):
    def render(image, mask=None, **options):
        return edit(editor, image, "Make it night", 1, fast_settings, raw=True, mask=mask, **options).picture()

    return render


@pytest.mark.parametrize("size", [(667, 1001), (30, 40), (120, 600)])
def test_frame_is_aligned_with_a_source_of_any_size(editor, source_image, fast_settings, size):
    source = resize_image(source_image, *size)
    frame = edit(editor, source, "Make it sepia", 1, fast_settings).picture()
    correlations = {
        shift: np.corrcoef(frame[1].flatten(), source[1].roll(shift, (0, 1)).flatten())[0, 1]
        for shift in [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]
    }
    assert max(correlations, key=correlations.get) == (0, 0)


@pytest.fixture(scope="module", params=[True, False], ids=["cropped", "uncropped"])
def soft_mask_frames(request, editor, source_image):
    mask = make_mask(source_image.shape[1:], Box(60, 40, 260, 180))
    mask[60:260, 180:320] = 0.5
    settings = Settings(frames=3, megapixels=0.04, distance="rmse", crop_to_mask=request.param, budget=2)
    return mask, list(make_slider(editor, source_image, "Make it night", settings, mask=mask).compose_frames())


def test_mask_confines_every_frame(soft_mask_frames, source_image):
    mask, frames = soft_mask_frames
    for frame in frames:
        assert torch.equal(frame[:, mask == 0], source_image[:, mask == 0])


def test_soft_mask_weakens_the_edit(soft_mask_frames, source_image):
    _, frames = soft_mask_frames
    hard_darkening, soft_darkening = (
        1 - box.crop(frames[-1]).mean() / box.crop(source_image).mean()
        for box in (Box(100, 70, 220, 140), Box(100, 230, 220, 290))
    )
    assert hard_darkening > 0.5
    assert 0.25 < soft_darkening / hard_darkening < 0.7


@pytest.mark.parametrize("noise", ["two corners", "everywhere"])
def test_invisible_mask_noise_has_no_effect(render_night, large_image, noise):
    mask = make_mask(LARGE_SIZE, TOP_LEFT_PATCH)
    noisy_mask = mask.maximum(torch.randint(6, LARGE_SIZE) / 255) if noise == "everywhere" else mask.clone()
    noisy_mask[[0, -1], [0, -1]] = 1 / 255
    assert torch.equal(render_night(large_image, noisy_mask), render_night(large_image, mask))


def test_distant_regions_are_edited_as_if_alone(render_night, large_image):
    together = render_night(large_image, make_mask(LARGE_SIZE, TOP_LEFT_PATCH, BOTTOM_RIGHT_PATCH))
    for patch in (TOP_LEFT_PATCH, BOTTOM_RIGHT_PATCH):
        alone = render_night(large_image, make_mask(LARGE_SIZE, patch))
        assert patch.crop(alone).mean() < 0.6 * patch.crop(large_image).mean()
        assert torch.equal(patch.crop(together), patch.crop(alone))


def test_transformer_passes_per_mask_region_are_bounded(editor, large_image):
    mask = make_mask(LARGE_SIZE, TOP_LEFT_PATCH, BOTTOM_RIGHT_PATCH)
    settings = Settings(megapixels=0.004, distance="rmse")
    passes = []
    with editor.backbone.transformer.register_forward_hook(lambda *_: passes.append(None)):
        slider = make_slider(editor.with_axis("velocity"), large_image, "Make it night", settings, mask=mask)
        assert len(passes) <= 2 * 16
        passes.clear()
        pick(slider, 0.55, exact=True)
        assert 0 < len(passes) <= 2 * 2


def test_matching_removes_drift_inside_a_mask(editor, source_image):
    def render_drifting_edit(image, strength):
        return add_drift(paint_patch(image, Box(20, 20, 50, 60)), shift=3, zoom=1, tint_levels=10)

    editor = make_scripted_editor(editor, render_drifting_edit)
    mask = make_mask(source_image.shape[1:], Box(20, 20, 280, 400))
    unedited = Box(140, 150, 250, 360)

    def measure_error(is_matching):
        settings = Settings(megapixels=0.04, align=is_matching, match_colour=is_matching)
        frame = edit(editor, source_image, "Add fog", 1, settings, raw=True, mask=mask).picture()
        return unedited.crop(frame - source_image).abs().mean()

    assert measure_error(True) < 0.2 * measure_error(False)


@pytest.mark.parametrize("role", ["source", "reference"])
def test_colour_under_transparency_has_no_effect(render_night, source_image, role):
    alpha = make_mask(source_image.shape[1:], Box(60, 100, 240, 350))
    visible = alpha > 0
    frames = []
    for hidden_colour in (torch.zeros_like(source_image), torch.randint_like(source_image, 256) / 255):
        cut_out = torch.cat([source_image.where(visible, hidden_colour), alpha[None]])
        frames.append(render_night(cut_out) if role == "source" else render_night(source_image, references=[cut_out]))
    assert torch.equal(frames[0][:, visible], frames[1][:, visible])


def test_strength_zero_is_as_sharp_as_the_source(editor, source_image, fast_settings):
    def measure_sharpness(**options):
        result = edit(editor, source_image, "Make it sepia", 0.0, replace(fast_settings, **options), raw=True)
        return result.picture().diff().abs().mean()

    source_sharpness = source_image.diff().abs().mean().item()
    assert measure_sharpness() == pytest.approx(source_sharpness, rel=0.15)
    assert measure_sharpness(detail=False) < 0.6 * source_sharpness


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ("  ", "empty"),
        (None, "must be a string, got NoneType"),
        ("Add a hat", "Add fog"),
        ("x" * 2001, "2000"),
        ("Keep the image the same.", "changes nothing"),
    ],
    ids=["blank", "not text", "unknown to the miniature", "too long", "no change"],
)
def test_make_slider_rejects_unusable_instruction(editor, source_image, fast_settings, instruction, message):
    with pytest.raises(UniSliderError, match=message):
        make_slider(editor, source_image, instruction, fast_settings)


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image[:1],
        lambda image: image.half(),
        lambda image: image.double().requires_grad_(),
        lambda image: (255 * image).round().byte(),
    ],
    ids=["one channel", "fp16", "fp64 with gradient", "uint8"],
)
def test_edit_accepts_equivalent_image_tensor(editor, source_image, convert):
    grey_image = source_image[:1].repeat(3, 1, 1)
    actual = edit(editor, convert(grey_image), "Add fog", 0).picture()
    torch.testing.assert_close(actual, grey_image, atol=5e-4, rtol=0)


def test_edit_accepts_resampling_overshoot(render_night, source_image):
    assert render_night(1.2 * source_image - 0.1).mean() < 0.5 * source_image.mean()


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (torch.full((3, 64, 64), 255.0), r"0\.\.1, got 255"),
        (torch.full((3, 64, 64), 200), r"0\.\.1, got 200"),
        (torch.linspace(-1, 1, 64).expand(3, 64, 64), r"0\.\.1, got -1\.\.1"),
        (torch.full((3, 64, 64), torch.nan), "NaN"),
        (torch.zeros(64, 64, 3), r"\[C, H, W\].*got \[64, 64, 3\]"),
        (torch.zeros(1, 3, 64, 64), r"got \[1, 3, 64, 64\]"),
        (torch.zeros(3, 0, 0), r"got \[3, 0, 0\]"),
        ("cat.jpg", "got str.*read_image"),
    ],
)
def test_edit_rejects_invalid_image(editor, image, message):
    with pytest.raises(UniSliderError, match=message):
        edit(editor, image, "Add fog", 0.5)


def test_edit_names_the_invalid_reference(editor, source_image):
    with pytest.raises(UniSliderError, match=r"references\[1\] must have values in 0\.\.1"):
        edit(editor, source_image, "Add fog", 0.5, references=[source_image, 255 * source_image])


@pytest.mark.parametrize(
    "convert",
    [lambda mask: mask[None], torch.Tensor.bool, torch.Tensor.half, torch.Tensor.byte, lambda mask: 255 * mask.byte()],
    ids=["[1, H, W]", "bool", "fp16", "uint8 0 and 1", "uint8 0 and 255"],
)
def test_edit_accepts_equivalent_mask_tensor(editor, source_image, convert):
    mask = make_mask(source_image.shape[1:], Box(60, 40, 260, 180))
    assert torch.equal(edit(editor, source_image, "Add fog", 0, mask=convert(mask)).request.canvas.mask, mask)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (torch.zeros(64, 64), "The mask is empty: nothing is painted"),
        (torch.full((200, 300), 2 / 255), "The mask is empty: nothing is painted"),
        (torch.ones(64, 64), "64 x 64.*300 x 200"),
        (torch.full((200, 300), 255.0), r"0\.\.1, got 255"),
        (torch.full((200, 300), torch.inf), "infinity"),
        (torch.ones(3, 200, 300), r"got \[3, 200, 300\]"),
    ],
)
def test_edit_rejects_invalid_mask(editor, mask, message):
    with pytest.raises(UniSliderError, match=message):
        edit(editor, torch.zeros(3, 200, 300), "Add fog", 0.5, mask=mask)
