"""Encoding images with their bit depth, ICC profile, resolution and descriptive metadata."""

import io
import logging
import struct
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import PngImagePlugin
from torch import Tensor

from ..errors import UniSliderError
from ..storage.files import write_bytes_atomic
from .exif import EXIF_PREFIX, add_tiff_tags, parse_exif
from .formats import ImageFormat, check_format_fits, get_image_format
from .libvips import VipsImage, array_to_vips, import_pyvips, with_blobs
from .metadata import IPTC_RESOURCE_HEADER, MILLIMETRES_PER_INCH, PNG_IPTC_KEYWORD, remove_xmp_properties
from .source_image import ImageMetadata, SourceImage, convert_samples

logger = logging.getLogger(__name__)

type FileParts = list[bytes | memoryview]

DEFAULT_DPI = (72, 72)
DTYPES_BY_BIT_DEPTH = {8: torch.uint8, 16: torch.uint16, 32: torch.float32}
MAX_BIT_DEPTHS: dict[ImageFormat, int] = {"png": 16, "tiff": 32, "jpeg": 8, "webp": 8}
COMPRESSION_LEVEL = 2  # level 1 gives files half as large again; higher levels cost time and save little
JPEG_QUALITY = 95
MAX_JPEG_XMP_BYTES = 60_000
PNG_HEADER_SIZE = 33  # the signature and the IHDR chunk


def write_image(path: Path | str, image: SourceImage | Tensor) -> None:
    """Write an image atomically, replacing any file at `path`.

    Args:
        path: The output file. Its suffix selects PNG, TIFF, JPEG or WebP. The last two hold 8 bits, and JPEG is
            lossy and is composited over white.
        image: A result of `EditResult.image`, whose bit depth, profile and metadata are kept; or an sRGB tensor
            [3 or 4, H, W] in 0..1, which is written at 8 bits.

    Raises:
        UniSliderError: The suffix is unknown, or the image is too large for the format.
        OSError: The file cannot be written.
    """
    path = Path(path)
    write_bytes_atomic(path, *encode_image(image, get_image_format(path)))


def encode_image(image: SourceImage | Tensor, image_format: ImageFormat) -> FileParts:
    """Return the consecutive parts of the file that holds `image`."""
    if isinstance(image, Tensor):
        image = SourceImage(image.detach().cpu())
    if image.samples.ndim != 3 or len(image.samples) not in (3, 4):
        raise UniSliderError(f"image must have shape [3 or 4, H, W], got {list(image.samples.shape)}.")
    check_format_fits(image_format, *image.samples.shape[1:])
    metadata = image.metadata
    bit_depth = metadata.bit_depth or (16 if image.samples.dtype == torch.uint16 else 8)
    samples = convert_samples(image.samples, DTYPES_BY_BIT_DEPTH[min(bit_depth, MAX_BIT_DEPTHS[image_format])])
    xres, yres = (dpi / MILLIMETRES_PER_INCH for dpi in metadata.dpi or DEFAULT_DPI)
    vips_image = array_to_vips(samples.permute(1, 2, 0).numpy()).copy(xres=xres, yres=yres)
    vips_image = with_blobs(vips_image, {"icc-profile-data": metadata.icc_profile, "exif-data": metadata.exif})
    try:
        return _ENCODERS[image_format](vips_image, metadata)
    except import_pyvips().Error as error:
        raise UniSliderError(f"Cannot encode the image as {image_format}: {error.detail.strip()}") from error


def _encode_png(image: VipsImage, metadata: ImageMetadata) -> FileParts:
    """Pillow writes the metadata chunks: libvips puts UTF-8 and XMP into Latin-1 chunks, which readers misread."""
    text = PngImagePlugin.PngInfo()
    for keyword, value in metadata.text.items():
        text.add_text(keyword, value)
    if metadata.xmp:
        text.add_itxt("XML:com.adobe.xmp", metadata.xmp.rstrip(b"\0"))
    if metadata.iptc:
        text.add_text(PNG_IPTC_KEYWORD, f"\niptc\n{len(metadata.iptc):8}\n{metadata.iptc.hex()}\n")
    if metadata.exif:
        text.add(b"eXIf", metadata.exif.removeprefix(EXIF_PREFIX))
    chunks = io.BytesIO()
    for chunk_type, data, *_ in text.chunks:
        PngImagePlugin.putchunk(chunks, chunk_type, data)
    png = memoryview(image.pngsave_buffer(compression=COMPRESSION_LEVEL, filter="up", keep="icc"))
    return [png[:PNG_HEADER_SIZE], chunks.getvalue(), png[PNG_HEADER_SIZE:]]


def _encode_tiff(image: VipsImage, metadata: ImageMetadata) -> FileParts:
    image = with_blobs(image, {"xmp-data": metadata.xmp, "iptc-data": metadata.iptc})
    predictor = "none" if image.format == "float" else "horizontal"
    tiff = image.tiffsave_buffer(compression="deflate", level=COMPRESSION_LEVEL, predictor=predictor, resunit="inch")
    return add_tiff_tags(tiff, parse_exif(metadata.exif))


def _encode_jpeg(image: VipsImage, metadata: ImageMetadata) -> FileParts:
    xmp = metadata.xmp
    if xmp and len(xmp) > MAX_JPEG_XMP_BYTES:
        xmp = remove_xmp_properties(xmp, b"photoshop:DocumentAncestors", b"xmpMM:History", b"xmpMM:Pantry")
        if len(xmp) > MAX_JPEG_XMP_BYTES:
            logger.warning(
                "JPEG holds %d bytes of XMP, got %d: use PNG or TIFF to keep it.", MAX_JPEG_XMP_BYTES, len(xmp)
            )
            xmp = None
    iptc = metadata.iptc
    if iptc:
        iptc = b"Photoshop 3.0\0" + IPTC_RESOURCE_HEADER + struct.pack(">I", len(iptc)) + iptc + bytes(len(iptc) % 2)
    image = with_blobs(image, {"xmp-data": xmp, "iptc-data": iptc})
    return [image.jpegsave_buffer(Q=JPEG_QUALITY, subsample_mode="off", background=255)]


def _encode_webp(image: VipsImage, metadata: ImageMetadata) -> FileParts:
    return [with_blobs(image, {"xmp-data": metadata.xmp}).webpsave_buffer(lossless=True, exact=True, effort=0)]


_ENCODERS: dict[ImageFormat, Callable[[VipsImage, ImageMetadata], FileParts]] = {
    "png": _encode_png,
    "tiff": _encode_tiff,
    "jpeg": _encode_jpeg,
    "webp": _encode_webp,
}
