"""A file that cannot be read as a photo gets a message that names it and the cause."""

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from tests.support.image_files import (
    write_png_with_false_size,
    write_tiff,
)
from unislider_core import UniSliderError, read_image, read_photo

PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)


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
