"""What docs/programs.md promises: PIL images and arrays, progress, and cancelling."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from tests.support.commands import SOURCE_IMAGE_PATH, read_python_samples, use_fast_defaults
from tests.support.image_files import PROPHOTO_PROFILE, convert_to_srgb
from unislider_core import UniSliderError, animate, edit, make_slider, save_animation, to_image

PHOTO = Image.open(SOURCE_IMAGE_PATH).resize((90, 60))
PIXELS = np.array(PHOTO)


def edit_to_zero(editor, image):
    return np.array(to_image(edit(editor, image, "Add fog", 0).picture()))


def test_python_sample_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    use_fast_defaults(monkeypatch)
    PHOTO.save("photo.jpg")
    exec(read_python_samples("docs/programs.md")[0], {})
    assert capsys.readouterr().out == "0 of 1\n1 of 1\n"
    assert np.mean(Image.open("fog.png")) > PIXELS.mean() + 10


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (PHOTO, PIXELS),
        (PHOTO.convert("P"), PHOTO.convert("P").convert("RGB")),
        (PHOTO.convert("LA"), PHOTO.convert("LA").convert("RGBA")),
        (Image.fromarray(257 * PIXELS[..., 0].astype(np.uint16)), PIXELS[..., [0, 0, 0]]),
        (PIXELS / 255, PIXELS),
        (PIXELS[..., ::-1], PIXELS[..., [2, 1, 0]]),
        (PIXELS[..., 0], PIXELS[..., [0, 0, 0]]),
    ],
    ids=["RGB", "palette", "grey with alpha", "16 bits", "float array", "reversed array", "grey array"],
)
def test_value_zero_is_the_input(editor, image, expected):
    np.testing.assert_array_equal(edit_to_zero(editor, image), expected)


def test_pil_image_is_upright_and_colour_managed(editor, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    PHOTO.save(tmp_path / "a.png", exif=exif, icc_profile=PROPHOTO_PROFILE)
    expected = np.rot90(convert_to_srgb(PIXELS, PROPHOTO_PROFILE), -1)
    np.testing.assert_allclose(edit_to_zero(editor, Image.open(tmp_path / "a.png")).astype(int), expected, atol=3)


@pytest.mark.parametrize("convert", [np.asarray, Image.fromarray])
def test_mask_may_be_array_or_pil_image(editor, fast_settings, convert):
    mask = np.zeros((60, 90), bool)
    mask[:, :45] = True
    result = edit(editor, PHOTO, "Make it night", 1, fast_settings, mask=convert(mask))
    is_changed = (np.array(to_image(result.picture())) != PIXELS).any(2)
    assert is_changed[mask].mean() > 0.9
    assert not is_changed[~mask].any()


def test_channels_first_array_is_refused(editor):
    with pytest.raises(UniSliderError, match=r"expected \[H, W\] or \[H, W, C\]"):
        edit_to_zero(editor, PIXELS.transpose(2, 0, 1))


def test_slider_reports_each_render(editor, fast_settings):
    reports = []
    slider = make_slider(editor, PHOTO, "Add fog", fast_settings, progress_callback=lambda *pair: reports.append(pair))
    assert reports == [(index, 8) for index in range(slider.render_count + 1)]


def test_cancelled_video_leaves_no_file_and_a_usable_slider(velocity_slider, tmp_path):
    def cancel(index, total):
        if index == 2:
            raise InterruptedError(f"{index} of {total}")

    expected = animate(velocity_slider, [0.37])
    with pytest.raises(InterruptedError, match="2 of 3"):
        save_animation(velocity_slider, tmp_path / "a.mp4", [0, 0.37, 1], progress_callback=cancel)
    assert not list(tmp_path.iterdir())
    assert torch.equal(animate(velocity_slider, [0.37]), expected)
