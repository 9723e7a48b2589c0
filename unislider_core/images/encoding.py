"""Encoding images with their bit depth, ICC profile, resolution and descriptive metadata."""

import io
import struct
from dataclasses import replace
from pathlib import Path

import torch
from PIL import PngImagePlugin, TiffImagePlugin
from torch import Tensor

from ..config.delivery import DeliverySettings
from ..errors import UniSliderError
from ..storage.files import write_bytes_atomic
from .exif import EXIF_PREFIX, make_tiff_prefix, parse_exif, select_allowed_tags
from .formats import ImageFormat, check_format_fits, get_image_format
from .icc import get_srgb_profile
from .libvips import VipsImage, array_to_vips, import_pyvips, vips_to_array, with_blobs
from .metadata import IPTC_RESOURCE_HEADER, MILLIMETRES_PER_INCH, PNG_PROFILE_PREFIX
from .source_image import ImageMetadata, SourceImage, convert_samples
from .xmp import make_property, parse_xmp, serialize_xmp

type FileParts = list[bytes | memoryview]

DEFAULT_DPI = (72, 72)
DTYPES_BY_BIT_DEPTH = {8: torch.uint8, 16: torch.uint16, 32: torch.float32}
MAX_BIT_DEPTHS: dict[ImageFormat, int] = {"png": 16, "tiff": 32, "jpeg": 8, "webp": 8}
COMPRESSION_LEVEL = 2  # level 1 gives files half as large again; higher levels cost time and save little
JPEG_QUALITY = 95
MAX_JPEG_SEGMENT_BYTES = 60_000  # libvips omits a longer one
PNG_HEADER_SIZE = 33  # the signature and the IHDR chunk
SOURCE_TYPE_PROPERTY = "Iptc4xmpExt:DigitalSourceType"
EDITED_SOURCE_TYPE = "http://cv.iptc.org/newscodes/digitalsourcetype/compositeWithTrainedAlgorithmicMedia"


def write_image(path: Path | str, image: SourceImage | Tensor, delivery: DeliverySettings | None = None) -> None:
    """Write an image atomically, replacing any file at `path`.

    Args:
        path: The output file. Its suffix selects PNG, TIFF, JPEG or WebP. The last two hold 8 bits, and JPEG is
            lossy and is composited over white.
        image: A result of `EditResult.image`, whose bit depth, profile and metadata are kept; or an sRGB tensor
            [3 or 4, H, W] in 0..1, which is written at 8 bits.
        delivery: A smaller size, a lossy quality, or conversion to sRGB.

    Raises:
        UniSliderError: The suffix is unknown, or the format cannot hold the image or has no `quality`.
        OSError: The file cannot be written.
    """
    path = Path(path)
    image_format = get_image_format(path)
    if isinstance(image, Tensor):
        image = SourceImage(image.detach().cpu())
    if image.samples.ndim != 3 or len(image.samples) not in (3, 4):
        raise UniSliderError(f"image must have shape [3 or 4, H, W], got {list(image.samples.shape)}.")
    delivery = delivery or DeliverySettings()
    _, height, width = image.samples.shape
    check_format_fits(image_format, delivery, (height, width))
    bit_depth = image.metadata.bit_depth or (16 if image.samples.dtype == torch.uint16 else 8)
    if (size := delivery.get_output_size(height, width)) != (height, width):
        image = _downscale(image, *size)
    samples = image.to_srgb() if delivery.srgb and image.colour_transform else image.samples
    samples = convert_samples(samples, DTYPES_BY_BIT_DEPTH[min(bit_depth, MAX_BIT_DEPTHS[image_format])])
    metadata = image.metadata
    if metadata.is_edited:
        source_type = {SOURCE_TYPE_PROPERTY: make_property(SOURCE_TYPE_PROPERTY, [EDITED_SOURCE_TYPE])}
        metadata = replace(metadata, xmp=serialize_xmp(parse_xmp(metadata.xmp, keep_private=True) | source_type))
    xres, yres = (dpi / MILLIMETRES_PER_INCH for dpi in metadata.dpi or DEFAULT_DPI)
    vips_image = array_to_vips(samples.permute(1, 2, 0).numpy()).copy(xres=xres, yres=yres)
    profile = get_srgb_profile() if delivery.srgb else metadata.icc_profile
    vips_image = with_blobs(vips_image, {"icc-profile-data": profile})
    try:
        if image_format in ("jpeg", "webp"):
            encode_lossy = _encode_jpeg if image_format == "jpeg" else _encode_webp
            write_bytes_atomic(path, encode_lossy(vips_image, metadata, delivery.quality))
        else:
            write_bytes_atomic(path, *(_encode_png if image_format == "png" else _encode_tiff)(vips_image, metadata))
    except import_pyvips().Error as error:
        raise UniSliderError(f"Cannot encode the image as {image_format}: {error.detail.strip()}") from error


def _downscale(image: SourceImage, height: int, width: int) -> SourceImage:
    """Resample `image` with a Lanczos kernel. Its DPI is scaled too, so that it prints at the same size."""
    source = array_to_vips(image.samples.permute(1, 2, 0).numpy())
    x_scale, y_scale = width / source.width, height / source.height
    # `unpremultiply` would turn floating-point colours black where alpha is below 0.01.
    result = source.cast("float")
    result = (result[:3] * result[3]).bandjoin(result[3]) if source.bands == 4 else result
    result = result.resize(x_scale, vscale=y_scale, gap=0)
    result = (result[:3] / result[3]).bandjoin(result[3]) if source.bands == 4 else result
    result = result if source.format == "float" else result.rint().cast(source.format)
    dpi = image.metadata.dpi and (x_scale * image.metadata.dpi[0], y_scale * image.metadata.dpi[1])
    samples = torch.from_numpy(vips_to_array(result)).permute(2, 0, 1)
    if samples.is_floating_point():
        samples[3:].clamp_(0, 1)  # the kernel overshoots
    return replace(image, samples=samples, metadata=replace(image.metadata, dpi=dpi))


def _encode_png(image: VipsImage, metadata: ImageMetadata) -> FileParts:
    """Pillow writes the metadata chunks: libvips puts UTF-8 and XMP into Latin-1 chunks, which readers misread."""
    text = PngImagePlugin.PngInfo()
    for keyword, value in metadata.text.items():
        text.add_text(keyword, value)
    if metadata.xmp:
        text.add_itxt("XML:com.adobe.xmp", metadata.xmp)
    if metadata.iptc:
        text.add_text(PNG_PROFILE_PREFIX + "iptc", f"\niptc\n{len(metadata.iptc):8}\n{metadata.iptc.hex()}\n")
    if metadata.exif:
        text.add(b"eXIf", metadata.exif.removeprefix(EXIF_PREFIX))
    chunks = io.BytesIO()
    for chunk_type, data, *_ in text.chunks:
        PngImagePlugin.putchunk(chunks, chunk_type, data)
    png = memoryview(image.pngsave_buffer(compression=COMPRESSION_LEVEL, filter="up", keep="icc"))
    return [png[:PNG_HEADER_SIZE], chunks.getvalue(), png[PNG_HEADER_SIZE:]]


def _encode_tiff(image: VipsImage, metadata: ImageMetadata) -> FileParts:
    predictor = "none" if image.format == "float" else "horizontal"
    tiff = image.tiffsave_buffer(compression="deflate", level=COMPRESSION_LEVEL, predictor=predictor, resunit="inch")
    tags = select_allowed_tags(parse_exif(metadata.exif), keep_private=True)
    blocks = {TiffImagePlugin.XMP: metadata.xmp, TiffImagePlugin.IPTC_NAA_CHUNK: metadata.iptc}
    return [make_tiff_prefix(tiff, tags | {tag: block for tag, block in blocks.items() if block}), tiff]


def _encode_jpeg(image: VipsImage, metadata: ImageMetadata, quality: int | None) -> bytes:
    iptc = metadata.iptc
    if iptc:
        iptc = b"Photoshop 3.0\0" + IPTC_RESOURCE_HEADER + struct.pack(">I", len(iptc)) + iptc + bytes(len(iptc) % 2)
    blobs = {"exif-data": metadata.exif, "xmp-data": metadata.xmp, "iptc-data": iptc}
    if (size := max(len(blob or b"") for blob in blobs.values())) > MAX_JPEG_SEGMENT_BYTES:
        raise UniSliderError(f"The metadata has {size} bytes, past jpeg's limit of {MAX_JPEG_SEGMENT_BYTES}: use png.")
    return with_blobs(image, blobs).jpegsave_buffer(Q=quality or JPEG_QUALITY, subsample_mode="off", background=255)


def _encode_webp(image: VipsImage, metadata: ImageMetadata, quality: int | None) -> bytes:
    options = {"Q": quality, "smart_subsample": True} if quality else {"lossless": True, "exact": True, "effort": 0}
    return with_blobs(image, {"exif-data": metadata.exif, "xmp-data": metadata.xmp}).webpsave_buffer(**options)
