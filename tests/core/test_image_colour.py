"""A file's colours are those that a colour-managed viewer displays, or it is refused as HDR."""

import itertools
import struct

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import ExifTags, Image

from tests.support.image_files import (
    PROPHOTO_PROFILE,
    PROPHOTO_TO_XYZ,
    SRGB_TO_XYZ,
    convert_to_srgb,
    insert_png_chunk,
    make_gamma_curve,
    make_icc_profile,
    make_master_samples,
    make_matrix_profile,
    write_master,
)
from tests.support.pixels import COLOUR, PIXELS, read_pixels
from unislider_core import UniSliderError, read_image


def make_lookup_tag(grid_values):
    """Return an ICC `lut16Type` tag with identity curves around `grid_values` [n, ..., n, channels] in 0..1."""
    input_count = grid_values.ndim - 1
    output_count = grid_values.shape[-1]
    header = b"mft2" + struct.pack(">4x3Bx", input_count, output_count, len(grid_values))
    matrix = (65536 * np.eye(3)).astype(">i4").tobytes()
    grid = (65535 * grid_values.clip(0, 1)).round().astype(">u2").tobytes()
    curve = struct.pack(">2H", 0, 65535)
    return header + matrix + struct.pack(">2H", 2, 2) + curve * input_count + grid + curve * output_count


def make_grid(size, dimension_count):
    points = itertools.product(np.linspace(0, 1, size), repeat=dimension_count)
    return np.array(list(points)).reshape(*[size] * dimension_count, dimension_count)


def write_with_cicp(path, colour, primaries, transfer):
    image = Image.new("RGB", (64, 48), colour)
    if path.suffix == ".heic":
        codes = {"color_primaries": primaries, "transfer_characteristics": transfer}
        pillow_heif.from_pillow(image).save(path, quality=95, save_nclx_profile=True, **codes)
    elif path.suffix == ".avif":
        image.save(path, quality=95)
        before, box_type, after = path.read_bytes().partition(b"colrnclx")
        path.write_bytes(before + box_type + struct.pack(">2H", primaries, transfer) + after[4:])
    else:
        image.save(path)
        insert_png_chunk(path, b"cICP", bytes([primaries, transfer, 0, 1]))
    return path


@pytest.mark.parametrize(
    "curve",
    [
        make_gamma_curve(1.8),
        b"curv" + struct.pack(">4xI", 256) + (65535 * np.linspace(0, 1, 256) ** 2).astype(">u2").tobytes(),
        b"para" + struct.pack(">4xH2x5i", 3, *(round(65536 * p) for p in (2.222, 0.9099, 0.0901, 0.2222, 0.081))),
    ],
    ids=["gamma", "table", "parametric"],
)
def test_matrix_profile_matches_littlecms(tmp_path, curve):
    profile = make_matrix_profile(PROPHOTO_TO_XYZ, curve)
    Image.fromarray(PIXELS).save(tmp_path / "a.png", icc_profile=profile)
    np.testing.assert_allclose(read_pixels(tmp_path / "a.png"), convert_to_srgb(PIXELS, profile), atol=1)


def test_colour_transform_round_trips_srgb_at_high_precision(tmp_path):
    transform = read_image(write_master(tmp_path / "a.tif", make_master_samples())).colour_transform
    colours = torch.from_numpy(PIXELS).permute(2, 0, 1) / 255
    torch.testing.assert_close(transform.to_srgb(transform.from_srgb(colours)), colours, rtol=0, atol=0.5 / 255)


def test_lookup_table_profile_matches_littlecms(tmp_path):
    to_xyz = SRGB_TO_XYZ[:, ::-1] / 2  # red and blue exchanged; the tag encodes XYZ in 0..2
    tags = {
        b"A2B0": make_lookup_tag(make_grid(2, 3) @ to_xyz.T),
        b"B2A0": make_lookup_tag(make_grid(9, 3) @ np.linalg.inv(to_xyz).T),
    }
    profile = make_icc_profile(tags)
    pixels = PIXELS // 2 + 64
    Image.fromarray(pixels).save(tmp_path / "a.tif", icc_profile=profile)
    np.testing.assert_allclose(read_pixels(tmp_path / "a.tif"), convert_to_srgb(pixels, profile), atol=2)


def test_scanner_profile_without_an_inverse_matches_littlecms(tmp_path):
    table = make_lookup_tag(make_grid(2, 3) @ SRGB_TO_XYZ[:, ::-1].T / 2)
    profile = make_icc_profile({b"A2B0": table}, device_class=b"scnr")
    pixels = PIXELS // 2 + 64
    Image.fromarray(pixels).save(tmp_path / "a.tif", icc_profile=profile)
    np.testing.assert_allclose(read_pixels(tmp_path / "a.tif"), convert_to_srgb(pixels, profile), atol=2)


def test_cmyk_profile_matches_littlecms(tmp_path):
    inks = make_grid(2, 4)
    xyz = (0.2 + 0.8 * (1 - inks[..., :3]) * (1 - inks[..., 3:])) @ SRGB_TO_XYZ.T / 2
    profile = make_icc_profile({b"A2B0": make_lookup_tag(xyz)}, b"CMYK", b"scnr")
    pixels = np.dstack([PIXELS, PIXELS[..., 0] // 2])
    Image.frombytes("CMYK", (64, 48), pixels.tobytes()).save(tmp_path / "a.tif", icc_profile=profile)
    np.testing.assert_allclose(read_pixels(tmp_path / "a.tif"), convert_to_srgb(pixels, profile, "CMYK"), atol=5)


@pytest.mark.parametrize("connection_space", [b"XYZ ", b"Lab "])
def test_grey_profile_is_replaced_by_equivalent_rgb_profile(tmp_path, connection_space):
    profile = make_icc_profile({b"kTRC": make_gamma_curve(1.5)}, b"GRAY", connection_space=connection_space)
    Image.fromarray(PIXELS[..., 0]).save(tmp_path / "a.png", icc_profile=profile)
    image = read_image(tmp_path / "a.png")
    actual = convert_to_srgb(image.samples.permute(1, 2, 0).numpy(), image.metadata.icc_profile)
    np.testing.assert_allclose(actual, convert_to_srgb(PIXELS[..., 0], profile, "L"), atol=1)


@pytest.mark.parametrize("profile", [b"junk", PROPHOTO_PROFILE[:150], make_icc_profile({}, b"CMYK")])
def test_invalid_profile_is_ignored(tmp_path, profile):
    Image.fromarray(PIXELS).save(tmp_path / "a.tif", icc_profile=profile)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), PIXELS)


@pytest.mark.parametrize(("gamma", "expected"), [(100_000, 188), (45_455, 128)])
def test_png_gamma_chunk_is_applied(tmp_path, gamma, expected):
    Image.new("RGB", (8, 8), (128, 128, 128)).save(tmp_path / "a.png")
    insert_png_chunk(tmp_path / "a.png", b"gAMA", struct.pack(">I", gamma))
    assert read_pixels(tmp_path / "a.png")[0, 0].tolist() == [expected] * 3


def test_png_chromaticity_chunk_is_applied(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    insert_png_chunk(tmp_path / "a.png", b"gAMA", struct.pack(">I", round(100_000 * 256 / 461)))
    prophoto_chromaticities = (34567, 35850, 73470, 26530, 15960, 84040, 3660, 10)
    insert_png_chunk(tmp_path / "a.png", b"cHRM", struct.pack(">8I", *prophoto_chromaticities))
    np.testing.assert_allclose(read_pixels(tmp_path / "a.png"), convert_to_srgb(PIXELS, PROPHOTO_PROFILE), atol=2)


@pytest.mark.parametrize("name", ["a.heic", "a.avif", "a.png"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "colour"),
    [
        (1, 13, (200, 60, 40)),
        (2, 2, (200, 60, 40)),
        (12, 13, (184, 72, 50)),
        (9, 13, (166, 81, 51)),
        (1, 5, (210, 84, 64)),
    ],
    ids=["sRGB", "unspecified", "Display P3", "BT.2020", "gamma 2.8"],
)
def test_cicp_colour_space_is_applied(tmp_path, name, primaries, transfer, colour):
    path = write_with_cicp(tmp_path / name, colour, primaries, transfer)
    assert read_pixels(path)[20, 20] == pytest.approx((200, 60, 40), abs=4)


def test_camera_jpeg_in_adobe_rgb_is_converted(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    Image.new("RGB", (64, 48), (173, 62, 45)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    assert read_pixels(tmp_path / "a.jpg")[20, 20] == pytest.approx((200, 60, 40), abs=2)


@pytest.mark.parametrize("name", ["a.heic", "a.avif", "a.png"])
@pytest.mark.parametrize(("transfer", "transfer_name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_image_is_rejected(tmp_path, name, transfer, transfer_name):
    with pytest.raises(UniSliderError, match=rf"{name} is an HDR image \({transfer_name}\)"):
        read_image(write_with_cicp(tmp_path / name, COLOUR, 9, transfer))


def test_hdr_icc_profile_is_rejected(tmp_path):
    profile = make_icc_profile({b"cicp": b"cicp" + bytes(4) + bytes([9, 16, 0, 1])})
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", icc_profile=profile)
    with pytest.raises(UniSliderError, match="is an HDR image"):
        read_image(tmp_path / "a.jpg")
