"""`DeliverySettings` set the size, quality and colour space of a written image."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from tests.support.image_files import (
    COPYRIGHT,
    PROPHOTO_PROFILE,
    convert_to_srgb,
    make_master_samples,
    read_16_bit_samples,
    read_copyright,
    write_master,
    write_tiff,
)
from unislider_core import DeliverySettings, UniSliderError, read_image, write_image

NOISE = torch.rand(3, 96, 128, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def master(tmp_path):
    return read_image(write_master(tmp_path / "master.tif", make_master_samples()))


@pytest.mark.parametrize(
    ("size", "long_side", "expected"),
    [((1001, 667), 500, (500, 333)), ((30, 40), 20, (15, 20)), ((40, 30), 500, (40, 30)), ((320, 10), 8, (8, 1))],
)
def test_long_side_scales_down_and_never_up(tmp_path, size, long_side, expected):
    write_image(tmp_path / "out.png", torch.zeros(3, *size[::-1]), DeliverySettings(long_side))
    assert Image.open(tmp_path / "out.png").size == expected


def test_downscale_matches_pillow_lanczos(tmp_path):
    write_image(tmp_path / "full.png", NOISE)
    write_image(tmp_path / "out.png", read_image(tmp_path / "full.png"), DeliverySettings(long_side=48))
    expected = Image.open(tmp_path / "full.png").resize((48, 36), Image.Resampling.LANCZOS)
    difference = np.array(Image.open(tmp_path / "out.png"), int) - expected
    assert np.abs(difference[3:-3, 3:-3]).max() <= 3


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_hidden_colours_do_not_bleed_into_a_downscale(tmp_path, dtype):
    pixels = np.full((64, 64, 4), (0, 255, 0, 0), np.uint8)
    pixels[:, :31] = (200, 0, 0, 255)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    image = read_image(tmp_path / "a.png")
    write_image(tmp_path / "out.png", image if dtype == torch.uint8 else image.to_srgb(), DeliverySettings(16))
    result = np.array(Image.open(tmp_path / "out.png"))
    assert np.unique(result[result[..., 3] > 0][:, :3], axis=0).tolist() == [[200, 0, 0]]


def test_downscale_keeps_print_size_depth_and_metadata(tmp_path, master):
    write_image(tmp_path / "out.tif", master, DeliverySettings(long_side=32))
    with Image.open(tmp_path / "out.tif") as image:
        assert image.info["dpi"] == pytest.approx((150, 150))
        assert image.info["icc_profile"] == PROPHOTO_PROFILE
    assert read_copyright(tmp_path / "out.tif") == COPYRIGHT
    expected = make_master_samples().reshape(24, 2, 32, 2, 3).mean((1, 3))
    np.testing.assert_allclose(read_16_bit_samples(tmp_path / "out.tif"), expected, atol=300)


def test_downscale_keeps_values_above_one(tmp_path):
    image = read_image(write_tiff(tmp_path / "a.tif", np.full((32, 32, 3), 2.5, np.float32), {}))
    write_image(tmp_path / "out.tif", image, DeliverySettings(long_side=8))
    np.testing.assert_allclose(read_image(tmp_path / "out.tif").samples, 2.5, rtol=1e-4)


def test_size_limit_applies_to_the_scaled_image(tmp_path):
    write_image(tmp_path / "out.webp", torch.zeros(3, 10, 17000), DeliverySettings(long_side=1700))
    assert Image.open(tmp_path / "out.webp").size == (1700, 1)


@pytest.mark.parametrize("name", ["out.jpg", "out.webp"])
def test_lower_quality_gives_a_smaller_file(tmp_path, name):
    sizes = []
    for quality in (30, 80, None):
        write_image(tmp_path / name, NOISE, DeliverySettings(quality=quality))
        sizes.append((tmp_path / name).stat().st_size)
    assert sizes[0] < sizes[1] < sizes[2]


@pytest.mark.parametrize("name", ["out.png", "out.tif"])
def test_quality_is_rejected_for_a_lossless_format(tmp_path, name):
    with pytest.raises(UniSliderError, match="quality 80 needs the format jpeg or webp"):
        write_image(tmp_path / name, NOISE, DeliverySettings(quality=80))


@pytest.mark.parametrize("name", ["out.png", "out.tif", "out.jpg", "out.webp"])
def test_srgb_converts_and_tags(tmp_path, name):
    pixels = np.full((16, 16, 3), (130, 90, 60), np.uint8)
    write_image(tmp_path / name, read_image(write_master(tmp_path / "a.tif", pixels)), DeliverySettings(srgb=True))
    with Image.open(tmp_path / name) as image:
        np.testing.assert_allclose(np.array(image, int), convert_to_srgb(pixels, PROPHOTO_PROFILE), atol=1)
        assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(image.info["icc_profile"]))


@pytest.mark.parametrize("options", [{"long_side": 0}, {"quality": 101}, {"quality": 0.9}, {"srgb": "maybe"}])
def test_invalid_setting_is_rejected_by_name(options):
    with pytest.raises(UniSliderError, match=next(iter(options))):
        DeliverySettings(**options)
