"""Each way to save a mask gives the painted part or an error, and never its inverse."""

import numpy as np
import pytest
from PIL import Image

from unislider_core import UniSliderError, read_mask

SHAPE = (60, 80)
PHOTO = np.random.default_rng(0).integers(0, 256, (*SHAPE, 3))
RED_AND_WHITE = np.where(np.arange(80)[:, None] % 8 < 4, (255, 0, 0), (255, 255, 255))
BLACK = (0, 0, 0)
WHITE = (255, 255, 255)
REGIONS = {
    "centre": np.s_[20:40, 30:50],
    "corner": np.s_[:20, :30],
    "thin stroke": np.s_[30, 5:75],
    "half": np.s_[:, :40],
    "most": np.s_[10:, :],
    "all but the border": np.s_[2:-2, 2:-2],
}
# The colour of the painted part, the colour of the rest, and which of the two is opaque.
STYLES = {
    "white strokes": (WHITE, BLACK, "painted"),
    "white strokes on hidden white": (WHITE, WHITE, "painted"),
    "black strokes": (BLACK, BLACK, "painted"),
    "red and white strokes": (RED_AND_WHITE, BLACK, "painted"),
    "hole in a photo": (PHOTO, PHOTO, "rest"),
    "erased hole in a photo": (BLACK, PHOTO, "rest"),
    "hole in a black image": (BLACK, BLACK, "rest"),
    "hole in a white image": (WHITE, WHITE, "rest"),
    "hole over a subject on white": (PHOTO, WHITE, "rest"),
    "white on black": (WHITE, BLACK, "both"),
    "red on black": ((255, 0, 0), BLACK, "both"),
}


def write_mask(path, style, region):
    is_painted = np.zeros(SHAPE, bool)
    is_painted[REGIONS[region]] = True
    painted_colour, rest_colour, opaque_part = STYLES[style]
    alpha = {"painted": is_painted, "rest": ~is_painted, "both": np.ones(SHAPE)}[opaque_part]
    colours = np.where(is_painted[..., None], painted_colour, rest_colour)
    Image.fromarray(np.dstack([colours, 255 * alpha]).astype(np.uint8)).save(path)
    return is_painted


@pytest.mark.parametrize(
    ("style", "region"),
    [
        *[(style, region) for style in STYLES for region in ("centre", "corner", "thin stroke")],
        *[(style, "half") for style in ("white strokes", "red and white strokes", "white on black")],
        *[(style, "all but the border") for style in ("white strokes", "black strokes", "hole in a photo")],
        ("white strokes", "most"),
    ],
)
def test_painted_part_is_read(tmp_path, style, region):
    expected = write_mask(tmp_path / "mask.png", style, region)
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), expected)


@pytest.mark.parametrize(
    ("style", "region"),
    [
        ("black strokes", "half"),
        ("hole in a black image", "half"),
        ("hole in a black image", "all but the border"),
        ("erased hole in a photo", "most"),
        ("hole over a subject on white", "most"),
    ],
)
def test_ambiguous_mask_is_rejected(tmp_path, style, region):
    write_mask(tmp_path / "mask.png", style, region)
    with pytest.raises(UniSliderError, match=r"mask\.png is ambiguous.*white where the edit goes"):
        read_mask(tmp_path / "mask.png")


@pytest.mark.parametrize("hidden_colours", [PHOTO, BLACK, WHITE], ids=["photo", "black", "white"])
@pytest.mark.parametrize(
    "subject",
    [np.s_[20:40, 30:50], np.s_[3:-3, 3:-3], np.s_[10:, 10:70], np.s_[15:, :]],
    ids=["small", "large", "portrait", "without the sky"],
)
def test_cut_out_is_rejected(tmp_path, hidden_colours, subject):
    alpha = np.zeros((*SHAPE, 1))
    alpha[subject] = 255
    Image.fromarray(np.dstack([np.where(alpha, PHOTO, hidden_colours), alpha]).astype(np.uint8)).save(
        tmp_path / "a.png"
    )
    with pytest.raises(UniSliderError, match="is ambiguous"):
        read_mask(tmp_path / "a.png")


@pytest.mark.parametrize("region", ["half", "most"])
@pytest.mark.parametrize("style", ["hole in a photo", "erased hole in a photo"])
@pytest.mark.parametrize("name", ["clipspace-mask-1.png", "clipspace-painted-masked-1.png"])
def test_comfyui_mask_may_cover_the_border(tmp_path, name, style, region):
    expected = write_mask(tmp_path / name, style, region)
    np.testing.assert_array_equal(read_mask(tmp_path / name), expected)


@pytest.mark.parametrize(("colours", "is_hole"), [(PHOTO, True), (np.full_like(PHOTO, 255), False)])
def test_partial_opacity_is_kept(tmp_path, colours, is_hole):
    expected = np.zeros(SHAPE, np.uint8)
    expected[20:40, 30:50] = 128
    Image.fromarray(np.dstack([colours, 255 - expected if is_hole else expected]).astype(np.uint8)).save(
        tmp_path / "a.png"
    )
    np.testing.assert_allclose(read_mask(tmp_path / "a.png"), expected / 255, atol=1e-6)


def test_empty_layer_is_an_empty_mask(tmp_path):
    Image.new("RGBA", (8, 8)).save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png").count_nonzero() == 0


def test_16_bit_grey_mask_is_scaled(tmp_path):
    Image.fromarray(np.full((8, 8), 13107, np.uint16)).save(tmp_path / "mask.png")
    np.testing.assert_allclose(read_mask(tmp_path / "mask.png"), 0.2)


def test_unpainted_photo_is_rejected(tmp_path):
    Image.fromarray(PHOTO.astype(np.uint8)).convert("RGBA").save(tmp_path / "mask.png")
    with pytest.raises(UniSliderError, match="is a colour image"):
        read_mask(tmp_path / "mask.png")
