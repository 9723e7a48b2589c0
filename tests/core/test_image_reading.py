"""Image files as users save them are read as a viewer displays them."""

import itertools
import struct
import zlib

import av
import numpy as np
import pillow_heif
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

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
    write_png_with_false_size,
    write_tiff,
)
from unislider_core import UniSliderError, read_image, read_photo, to_image
from unislider_core.images.formats import list_image_files

COLOUR = (200, 60, 30)
PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)


def read_pixels(path):
    return np.array(to_image(read_photo(path))).astype(int)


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


@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.7])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "gif", "bmp", "heic", "avif"])
@pytest.mark.filterwarnings("ignore::UserWarning:PIL.TiffImagePlugin")
def test_truncated_file_is_rejected_by_name(tmp_path, suffix, kept_fraction):
    pillow_heif.register_heif_opener()
    path = tmp_path / f"half.{suffix}"
    Image.fromarray(PIXELS).save(path)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(UniSliderError, match=rf"Cannot decode image .*half\.{suffix}"):
        read_photo(path)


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


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        ("a.tif", {50706: b"\1\4\0\0"}),
        ("a.tif", {254: 1, 330: 8}),
        ("a.tif", {262: 32803}),
        ("a.tif", {254: 1, 271: "NIKON"}),
        ("a.NEF", {}),
    ],
)
def test_preview_of_a_raw_file_is_not_read(tmp_path, name, tags):
    with pytest.raises(UniSliderError, match=f"{name} is a camera RAW file"):
        read_image(write_tiff(tmp_path / name, PIXELS, tags))


@pytest.mark.parametrize(
    "header", [b"II*\0\x10\0\0\0CR\2\0", b"\0\0\0\x18ftypcrx ", b"FUJIFILMCCD-RAW", b"IIRO", b"IIU\0"]
)
def test_raw_file_is_recognised_by_its_header(tmp_path, header):
    (tmp_path / "a").write_bytes(header + bytes(100))
    with pytest.raises(UniSliderError, match="is a camera RAW file"):
        read_image(tmp_path / "a")


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.avi", "a.ts"])
def test_video_is_named_as_unsupported(tmp_path, name):
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream("mpeg4", 24, width=64, height=48)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(PIXELS)) + stream.encode())
    with pytest.raises(UniSliderError, match=f"{name} is a video, which is not supported"):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("dtype", "tags"),
    [
        *[(dtype, {}) for dtype in ("int8", "int16", "int32", "uint32", "float64")],
        ("uint16", {258: (12, 12, 12)}),
        ("uint8", {284: 2, 322: 64, 323: 48, 324: (8, 8, 8), 325: (3072, 3072, 3072)}),
        ("uint8", {259: 50000}),
        ("uint8", {262: 9}),
    ],
    ids=["int8", "int16", "int32", "uint32", "float64", "12 bits", "tiled planes", "zstd", "ICC Lab"],
)
def test_unsupported_tiff_is_not_called_corrupt(tmp_path, dtype, tags):
    with pytest.raises(UniSliderError, match=r"a\.tif: its encoding is not supported"):
        read_image(write_tiff(tmp_path / "a.tif", PIXELS.astype(dtype), tags))


def test_float_tiff_with_levels_up_to_255_is_rejected(tmp_path):
    with pytest.raises(UniSliderError, match="1 is white"):
        read_image(write_tiff(tmp_path / "a.tif", PIXELS.astype(np.float32), {}))


def test_tiff_alpha_after_a_saved_selection_is_kept(tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.dstack([PIXELS, PIXELS[..., :2]]), {338: (0, 2)})
    np.testing.assert_array_equal(read_pixels(path)[..., 3], PIXELS[..., 1])


def test_listing_includes_camera_suffixes_and_omits_raw_files(tmp_path):
    for name in ("a.HIF", "b.jpe", "c.NEF", "d.mov", "._a.HIF"):
        (tmp_path / name).touch()
    assert [path.name for path in list_image_files(tmp_path)] == ["a.HIF", "b.jpe"]


def test_svg_is_not_decoded(tmp_path):
    (tmp_path / "a.png").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"/>')
    with pytest.raises(UniSliderError, match="expected one of JPEG, PNG"):
        read_photo(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("size", "limit"), [((13000, 13000), "160 megapixels"), ((90000, 90000), "160 megapixels"), ((4000, 10), "32:1")]
)
def test_oversized_image_is_rejected_from_its_header(tmp_path, size, limit):
    write_png_with_false_size(tmp_path / "huge.png", *size)
    with pytest.raises(UniSliderError, match=f"past the limit of {limit}"):
        read_photo(tmp_path / "huge.png")


def test_replaced_file_is_read_again(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    read_photo(tmp_path / "a.png")
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), PIXELS)
