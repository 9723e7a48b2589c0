"""Image files as users save them are read upright, in every format and despite harmless defects."""

import zlib

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from tests.support.image_files import (
    insert_png_chunk,
    write_tiff,
)
from tests.support.pixels import COLOUR, PIXELS, read_pixels
from unislider_core import read_image, read_photo
from unislider_core.images.formats import list_image_files


def test_read_photo_returns_float32_channels_first(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    expected = torch.from_numpy(PIXELS).permute(2, 0, 1) / 255
    torch.testing.assert_close(read_photo(tmp_path / "a.png"), expected, rtol=0, atol=0)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.tif"])
def test_exif_orientation_is_applied(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS).save(tmp_path / name, exif=exif, subsampling=0)
    with Image.open(tmp_path / name) as image:
        expected = np.array(ImageOps.exif_transpose(image))
    np.testing.assert_allclose(read_pixels(tmp_path / name), expected, atol=1)


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_rotated_heif_is_rotated_once(tmp_path, name):
    pillow_heif.register_heif_opener()
    upright = np.zeros((96, 64, 3), np.uint8)
    upright[:32] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / name, exif=exif.tobytes())
    assert np.abs(read_pixels(tmp_path / name) - upright).mean() < 2


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *[("P", "a.png"), ("P", "a.gif"), ("P", "a.tif"), ("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("LAB", "a.tif")],
        *[("RGB", name) for name in ("a.webp", "a.TIF", "a.heic", "a.avif", "a.bmp", "é 夜[1].png")],
    ],
)
def test_colour_is_kept_in_each_format(tmp_path, mode, name):
    pillow_heif.register_heif_opener()
    Image.new("RGB", (64, 48), COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    assert read_pixels(tmp_path / name)[20, 20] == pytest.approx(COLOUR, abs=3)


def test_format_is_detected_from_content(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", "png")
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.jpg"), PIXELS)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_16_bit_grey_is_scaled(tmp_path, name):
    Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)).save(tmp_path / name)
    np.testing.assert_array_equal(read_pixels(tmp_path / name), np.full((8, 8, 3), 100))


def test_10_bit_heic_is_read_at_16_bits(tmp_path):
    samples = np.full((64, 64, 3), 30_000, np.uint16)
    pillow_heif.from_bytes("RGB;16", (64, 64), samples.tobytes()).save(tmp_path / "a.heic", quality=-1)
    np.testing.assert_allclose(read_image(tmp_path / "a.heic").samples.numpy(), 30_000, atol=128)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_alpha_is_kept(tmp_path, mode):
    image = Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]])).convert(mode)
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), image.convert("RGBA"))


@pytest.mark.parametrize(("extra_sample_type", "channel_count"), [(0, 3), (2, 4)])
def test_tiff_extra_channel_is_alpha_only_if_declared(tmp_path, extra_sample_type, channel_count):
    path = write_tiff(tmp_path / "a.tif", np.dstack([PIXELS, PIXELS[..., 0]]), {338: extra_sample_type})
    assert len(read_photo(path)) == channel_count


@pytest.mark.filterwarnings("ignore::UserWarning:PIL.TiffImagePlugin")
@pytest.mark.parametrize(
    ("chunk_type", "data"),
    [
        (b"eXIf", b"not EXIF"),
        (b"eXIf", b"MM\0*\0\0\0\x08\xff\xff\x01\x12"),
        (b"eXIf", b"MM\0*\0\0\0\x08\0\x01\x82\x98\0\x03\0\0\0\x01\0\x07\0\0\0\0\0\0"),
        (b"iTXt", b"XML:com.adobe.xmp\0\x01\0\0\0" + zlib.compress(b"x" * 1_300_000)),
        (b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + b"x" * 1_300_000),
        (b"gAMA", b"\0"),
    ],
    ids=["invalid EXIF", "truncated EXIF", "numeric copyright", "compressed XMP", "long XMP", "truncated gamma"],
)
def test_png_with_unusual_metadata_is_read(tmp_path, chunk_type, data):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    insert_png_chunk(tmp_path / "a.png", chunk_type, data)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), PIXELS)


@pytest.mark.parametrize(
    ("name", "options", "marker_size"),
    [("a.jpg", {}, 2), ("a.jpg", {"progressive": True}, 2), ("a.png", {}, 12), ("a.gif", {}, 1)],
)
def test_file_without_end_marker_is_read(tmp_path, name, options, marker_size):
    path = tmp_path / name
    Image.fromarray(PIXELS).save(path, **options)
    expected = read_pixels(path)
    path.write_bytes(path.read_bytes()[:-marker_size])
    np.testing.assert_array_equal(read_pixels(path), expected)


def test_tiff_alpha_after_a_saved_selection_is_kept(tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.dstack([PIXELS, PIXELS[..., :2]]), {338: (0, 2)})
    np.testing.assert_array_equal(read_pixels(path)[..., 3], PIXELS[..., 1])


def test_listing_includes_camera_suffixes_and_omits_raw_files(tmp_path):
    for name in ("a.HIF", "b.jpe", "c.NEF", "d.mov", "._a.HIF"):
        (tmp_path / name).touch()
    assert [path.name for path in list_image_files(tmp_path)] == ["a.HIF", "b.jpe"]


def test_replaced_file_is_read_again(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    read_photo(tmp_path / "a.png")
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), PIXELS)
