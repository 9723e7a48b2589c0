"""Written files keep the source's samples, profile and metadata, as other libraries read them."""

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import ExifTags, Image, IptcImagePlugin, PngImagePlugin

from tests.support.image_files import (
    CAPTURE_TIME,
    COPYRIGHT,
    KEYWORDS_XML,
    PROPHOTO_PROFILE,
    make_master_samples,
    make_xmp,
    read_16_bit_samples,
    read_copyright,
    read_xmp_values,
    write_master,
    write_tiff,
)
from unislider_core import UniSliderError, read_image, write_image
from unislider_core.images.formats import get_default_format

PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 4), dtype=np.uint8)
OUTPUT_NAMES = ["out.png", "out.tif", "out.jpg", "out.webp"]


def convert_file(source_path, name):
    write_image(source_path.with_name(name), read_image(source_path))
    return source_path.with_name(name)


@pytest.fixture
def master_path(tmp_path):
    return write_master(tmp_path / "master.tif", make_master_samples())


@pytest.fixture(params=OUTPUT_NAMES)
def master_copy(request, master_path):
    with Image.open(convert_file(master_path, request.param)) as image:
        yield image


@pytest.mark.parametrize("name", ["out.png", "out.tif"])
def test_16_bit_samples_are_identical(master_path, name):
    np.testing.assert_array_equal(read_16_bit_samples(convert_file(master_path, name)), make_master_samples())


def test_8_bit_format_rounds_16_bit_samples(master_path):
    expected = (make_master_samples() / 257).round()
    np.testing.assert_array_equal(Image.open(convert_file(master_path, "out.webp")), expected)


def test_float_tiff_keeps_values_above_one(tmp_path):
    samples = PIXELS[..., :3].astype(np.float32) / 100
    path = convert_file(write_tiff(tmp_path / "a.tif", samples, {}), "out.tif")
    np.testing.assert_array_equal(read_image(path).samples.permute(1, 2, 0), samples)


@pytest.mark.parametrize(("dtype", "expected"), [("float32", "tiff"), ("float16", "tiff"), ("uint16", "png")])
def test_default_format_holds_the_range_of_the_source(tmp_path, dtype, expected):
    assert get_default_format(read_image(write_tiff(tmp_path / "a.tif", np.ones((8, 8, 3), dtype), {}))) == expected


def test_tiff_with_many_strips_is_identical(tmp_path):
    samples = make_master_samples(700, 64)
    path = convert_file(write_master(tmp_path / "a.tif", samples), "out.tif")
    np.testing.assert_array_equal(read_16_bit_samples(path), samples)


def test_profile_is_identical(master_copy):
    assert master_copy.info["icc_profile"] == PROPHOTO_PROFILE


def test_resolution_is_kept(master_copy):
    dpi = master_copy.info["dpi"][0] if master_copy.format != "WEBP" else master_copy.getexif()[282]
    assert float(dpi) == pytest.approx(300, abs=0.01)


def test_copyright_is_kept(master_copy):
    assert read_copyright(master_copy.filename) == COPYRIGHT


def test_capture_time_is_kept(master_copy):
    assert master_copy.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] == CAPTURE_TIME


def test_xmp_is_kept(master_copy):
    assert read_xmp_values(master_copy.filename, "dc:subject") == ["harbour"]


def test_iptc_author_is_kept_as_exif(master_copy):
    assert master_copy.getexif()[ExifTags.Base.Artist] == "Studio9"


def test_iptc_survives_conversion_between_formats(master_path):
    path = convert_file(convert_file(convert_file(convert_file(master_path, "a.jpg"), "a.png"), "b.tif"), "c.jpg")
    assert IptcImagePlugin.getiptcinfo(Image.open(path)) == {(2, 80): b"Studio9"}


def test_png_has_copyright_text(master_path):
    assert Image.open(convert_file(master_path, "out.png")).info["Copyright"] == COPYRIGHT


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_png_copyright_text_becomes_exif(tmp_path, name):
    text = PngImagePlugin.PngInfo()
    text.add_text("Copyright", "© Zoë")
    Image.fromarray(PIXELS).save(tmp_path / "a.png", pnginfo=text)
    assert read_copyright(convert_file(tmp_path / "a.png", name)) == "© Zoë"


def test_png_workflow_text_is_dropped(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("workflow", '{"image": "/home/alice/a.png"}')
    Image.fromarray(PIXELS).save(tmp_path / "a.png", pnginfo=text)
    assert "workflow" not in Image.open(convert_file(tmp_path / "a.png", "out.png")).info


@pytest.mark.parametrize("source_name", ["a.jpg", "a.heic", "a.webp", "a.avif"])
@pytest.mark.parametrize("name", ["out.png", "out.tif"])
def test_camera_exif_is_kept(tmp_path, source_name, name):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[ExifTags.Base.Copyright] = COPYRIGHT.encode()
    Image.fromarray(PIXELS[..., :3]).save(tmp_path / source_name, exif=exif.tobytes())
    assert read_copyright(convert_file(tmp_path / source_name, name)) == COPYRIGHT


@pytest.mark.parametrize("source_name", ["a.jpg", "a.png"])
def test_resolution_is_kept_beside_exif_without_one(tmp_path, source_name):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Camera"
    Image.fromarray(PIXELS[..., :3]).save(tmp_path / source_name, exif=exif, dpi=(300, 300))
    assert Image.open(convert_file(tmp_path / source_name, "out.tif")).info["dpi"] == pytest.approx((300, 300))


@pytest.mark.parametrize("source_name", ["a.webp", "a.heic", "a.avif"])
def test_exif_resolution_is_kept(tmp_path, source_name):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif.update({ExifTags.Base.XResolution: 300, ExifTags.Base.YResolution: 300, ExifTags.Base.ResolutionUnit: 2})
    Image.fromarray(PIXELS[..., :3]).save(tmp_path / source_name, exif=exif.tobytes())
    assert Image.open(convert_file(tmp_path / source_name, "out.tif")).info["dpi"] == pytest.approx((300, 300))


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_rotated_source_is_not_rotated_again(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(PIXELS[..., :3]).save(
        tmp_path / "a.jpg", exif=exif, xmp=make_xmp(KEYWORDS_XML, 'tiff:Orientation="6"')
    )
    with Image.open(convert_file(tmp_path / "a.jpg", name)) as image:
        assert image.size == (48, 64)
        assert image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        assert b"Orientation" not in image.info["xmp"]


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_thumbnails_of_the_source_are_dropped(tmp_path, name):
    thumbnail = b"\xff\xd8unedited\xff\xd9"
    first_directory = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x01\0\0\0\0\0\x1a"
    second_directory = b"\0\x02\x02\x01\0\x04\0\0\0\x01\0\0\0\x38\x02\x02\0\x04\0\0\0\x01\0\0\0\x0c\0\0\0\0"
    exif = b"Exif\0\0" + first_directory + second_directory + thumbnail
    xmp = make_xmp("<xmp:Thumbnails>unedited</xmp:Thumbnails>")
    Image.fromarray(PIXELS[..., :3]).save(tmp_path / "a.jpg", exif=exif, xmp=xmp)
    assert b"unedited" not in convert_file(tmp_path / "a.jpg", name).read_bytes()


def test_jpeg_keeps_long_xmp_without_its_history(tmp_path):
    history = f"<photoshop:DocumentAncestors>{'x' * 1_300_000}</photoshop:DocumentAncestors>"
    path = write_tiff(tmp_path / "a.tif", PIXELS[..., :3], {700: make_xmp(history + KEYWORDS_XML)})
    assert read_xmp_values(convert_file(path, "out.jpg"), "dc:subject") == ["harbour"]


@pytest.mark.parametrize("name", ["out.png", "out.tif", "out.webp"])
def test_rgba_tensor_is_written_losslessly_at_8_bits(tmp_path, name):
    write_image(tmp_path / name, torch.from_numpy(PIXELS).permute(2, 0, 1) / 255)
    np.testing.assert_array_equal(Image.open(tmp_path / name), PIXELS)


def test_jpeg_is_composited_over_white(tmp_path):
    write_image(tmp_path / "out.jpg", torch.zeros(4, 8, 8))
    np.testing.assert_array_equal(Image.open(tmp_path / "out.jpg"), np.full((8, 8, 3), 255))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [("a.xyz", (3, 8, 8), "must end in one of"), ("a.webp", (3, 1, 17000), "16383"), ("a.png", (8, 8, 3), "3 or 4")],
)
def test_write_image_rejects_invalid_arguments(tmp_path, name, shape, message):
    with pytest.raises(UniSliderError, match=message):
        write_image(tmp_path / name, torch.zeros(shape))
