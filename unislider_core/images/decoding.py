"""Decoding image files to upright RGB samples, as a viewer displays them."""

import logging
import os
import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import BmpImagePlugin
from PIL.ExifTags import Base

from ..config.limits import MAX_ASPECT_RATIO, MAX_FILE_BYTES, MAX_PIXELS
from ..config.requirements import get_install_command
from ..errors import UniSliderError
from . import icc
from .exif import EXIF_PREFIX, Tags, parse_exif, read_tags
from .libvips import VipsImage, array_to_vips, get_field, import_pyvips, vips_to_array, with_blobs
from .metadata import MILLIMETRES_PER_INCH, Chunks, read_metadata, read_png_chunks
from .rgb_conversion import RESAVE_REMEDY, check_standard_range, convert_to_rgb, get_rgb_profile
from .source_image import SourceImage

# The content selects the decoder, so libvips' other loaders (SVG, CSV and so on) never see a user's file.
SIGNATURES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "webp": rb"RIFF.{4}WEBP",
    "gif": rb"GIF8",
    "bmp": rb"BM",
    "avif": rb".{4}ftyp.*avi[fs]",
    "heif": rb".{4}ftyp.*(hei[cxms]|hev[cx]|m[is]f1)",
}
RAW_SIGNATURE = rb"II\*\0.{4}(CR|IIII)|IIR[OS]|MMOR|IIU\0|FUJIFILM|FOVb|\0MRM|.{6}HEAPCCDR|.{4}ftypcrx "
RAW_SUFFIXES = (".dng", ".nef", ".nrw", ".arw", ".sr2", ".pef", ".srw", ".3fr", ".fff", ".erf", ".mos", ".kdc")
VIDEO_SIGNATURE = rb".{4}(ftyp|moov|mdat|wide)|\x1aE\xdf\xa3|RIFF.{4}AVI |\0\0\x01\xba|FLV|0&\xb2u|(.{4})?G@"
RAW_MESSAGE = "is a camera RAW file, which is not supported. Develop it to TIFF or JPEG first."
RAW_PHOTOMETRICS = (32803, 34892)  # a colour filter array, and linear RAW
SUPPORTED_PHOTOMETRICS = (0, 1, 2, 3, 5, 6, 8)  # grey twice, RGB, palette, CMYK, YCbCr and Lab
# How the decoders report a valid file that uses a feature which they lack.
UNSUPPORTED_PATTERN = r"unsupported (?!marker)|not (supported|configured|implemented|a whole)|samples out of range"
JPEG_END_MARKER = b"\xff\xd9"
HEADER_SIZE = 1 << 16
MAX_MEDIAN = 8  # of a floating-point file; above it, the file uses another scale, such as 0..255


def read_image(path: Path | str, *, keep_private_metadata: bool = False) -> SourceImage:
    """Read an image with its own bit depth, colour space and descriptive metadata, so that results can keep them.

    Args:
        path: A JPEG, PNG, TIFF, WebP, HEIC, AVIF, BMP or GIF file. Only its first page or frame is read.
        keep_private_metadata: Also keep the location and the serial numbers.

    Returns:
        The upright image. Grey and palette images become RGB; CMYK and Lab images become sRGB.

    Raises:
        UniSliderError: The file is missing, truncated, HDR, of another format, or past a size limit.
    """
    path = Path(path)
    header = _read_header(path)
    file_format = _detect_format(path, header)
    pyvips = import_pyvips()
    try:
        tiff_tags = _read_tiff_tags(path) if file_format == "tiff" else None
        image, chunks = _open(path, file_format, header)
        check_image_size(image.height, image.width, str(path))
        check_standard_range(chunks.get("cicp") or icc.get_cicp(get_field(image, "icc-profile-data")), str(path))
        tags = tiff_tags or parse_exif(get_field(image, "exif-data") or chunks.get("exif"))
        try:
            return _decode(path, image, tags, chunks, keep_private_metadata)
        except pyvips.Error:
            if file_format != "jpeg":
                raise
        # If only the end marker is missing, the completed file decodes without a warning.
        completed = path.read_bytes() + JPEG_END_MARKER
        image = pyvips.Image.jpegload_buffer(completed, access="sequential", fail_on="warning")
        return _decode(path, image, tags, chunks, keep_private_metadata)
    except (pyvips.Error, OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = (getattr(error, "detail", None) or str(error)).strip().rpartition("\n")[2]
        if re.search(UNSUPPORTED_PATTERN, cause, re.IGNORECASE):
            message = f"Cannot decode image {path}: its encoding is not supported ({cause}). {RESAVE_REMEDY}"
            raise UniSliderError(message) from error
        raise UniSliderError(f"Cannot decode image {path}: it is truncated or corrupt ({cause}).") from error


def check_image_size(height: int, width: int, name: str) -> None:
    """Raise `UniSliderError` if the image called `name` is past the limit on pixel count or aspect ratio."""
    if height * width > MAX_PIXELS:
        raise UniSliderError(f"{name} is {width} x {height}, past the limit of {MAX_PIXELS // 10**6} megapixels.")
    if max(height, width) > MAX_ASPECT_RATIO * min(height, width):
        raise UniSliderError(
            f"{name} is {width} x {height}, past the limit of {MAX_ASPECT_RATIO}:1 for the aspect ratio."
        )


def _read_header(path: Path) -> bytes:
    if not path.is_file():
        raise UniSliderError(f"Image file {path} does not exist.")
    try:
        with path.open("rb") as file:
            return file.read(HEADER_SIZE)
    except OSError as error:
        raise UniSliderError(f"Cannot read image {path}: {error.strerror}.") from error


def _detect_format(path: Path, header: bytes) -> str:
    if re.match(RAW_SIGNATURE, header, re.DOTALL) or path.suffix.lower() in RAW_SUFFIXES:
        raise UniSliderError(f"{path} {RAW_MESSAGE}")
    file_format = next((name for name in SIGNATURES if re.match(SIGNATURES[name], header[:64], re.DOTALL)), None)
    if not file_format and len(header) >= 64 and re.match(VIDEO_SIGNATURE, header, re.DOTALL):
        raise UniSliderError(f"{path} is a video, which is not supported. Export a frame of it as PNG or JPEG.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UniSliderError(f"{path} is past the limit of {MAX_FILE_BYTES / 1e9:g} GB for an image file.")
    if not file_format:
        raise UniSliderError(f"Cannot decode image {path}: expected one of {', '.join(SIGNATURES).upper()}.")
    return file_format


def _read_tiff_tags(path: Path) -> Tags:
    """Return the tags of a TIFF. It raises for those kinds that libvips decodes to something other than the photo."""
    with path.open("rb") as file:
        tags = read_tags(file)
    photometric = tags.get(Base.PhotometricInterpretation, 2)
    is_preview = tags.get(Base.NewSubfileType) == 1 and (Base.SubIFDs in tags or Base.Make in tags)
    if is_preview or photometric in RAW_PHOTOMETRICS or Base.DNGVersion in tags:
        raise UniSliderError(f"{path} {RAW_MESSAGE}")
    if photometric not in SUPPORTED_PHOTOMETRICS:
        raise ValueError(f"unsupported photometric interpretation {photometric}")
    sample_format, bit_depth = (np.max(tags.get(tag, 1)) for tag in (Base.SampleFormat, Base.BitsPerSample))
    if sample_format != 3 and (bit_depth > 16 or sample_format == 2):  # no convention says which level is white
        raise ValueError(f"unsupported {'signed' if sample_format == 2 else 'unsigned'} {bit_depth}-bit integers")
    return tags


def _open(path: Path, file_format: str, header: bytes) -> tuple[VipsImage, Chunks]:
    """Return the image, with the colour codes and text that libvips omits. Only HEIC and BMP are decoded here."""
    if file_format == "heif":
        return _decode_heif(path)
    if file_format == "bmp":
        return _decode_bmp(path), {}
    pyvips = import_pyvips()
    load = getattr(pyvips.Image, f"{'heif' if file_format == 'avif' else file_format}load_source")
    # With "truncated", the TIFF loader fills missing rows with black.
    options: dict[str, Any] = {"fail_on": "error" if file_format == "tiff" else "truncated"}
    if file_format in ("png", "tiff"):
        options["unlimited"] = True  # many text chunks, or one large strip; our own limits still apply
    image = load(pyvips.Source.new_from_file(os.fsencode(path)), access="sequential", **options)
    # Encoders store the primary image's box first. A later one describes a gain map or its HDR rendition.
    nclx = re.search(rb"colrnclx(.{4})", header, re.DOTALL) if file_format == "avif" else None
    if nclx and not get_field(image, "icc-profile-data"):
        return image, {"cicp": struct.unpack(">2H", nclx[1])}
    return image, read_png_chunks(path) if file_format == "png" else {}


def _decode_heif(path: Path) -> tuple[VipsImage, Chunks]:
    try:
        from pillow_heif import open_heif
    except ImportError as error:  # optional in ComfyUI, where it could upgrade the host's Pillow
        command = get_install_command(["pillow-heif"])
        raise UniSliderError(
            f"Cannot decode image {path}: HEIC needs pillow-heif. Install it with: {command}"
        ) from error

    file = open_heif(path, convert_hdr_to_8bit=False)
    check_image_size(file.size[1], file.size[0], str(path))
    profile, exif, nclx = (file.info.get(key) for key in ("icc_profile", "exif", "nclx_profile"))
    blobs = {"icc-profile-data": profile, "xmp-data": file.info.get("xmp")}
    blobs["exif-data"] = exif and EXIF_PREFIX + exif.removeprefix(EXIF_PREFIX)
    image = with_blobs(array_to_vips(np.atleast_3d(np.asarray(file))), blobs)
    image.remove("orientation")  # libheif has applied the container's rotation, which the EXIF tag only repeats
    return image, {"cicp": (nclx["color_primaries"], nclx["transfer_characteristics"])} if nclx and not profile else {}


def _decode_bmp(path: Path) -> VipsImage:
    with BmpImagePlugin.BmpImageFile(path) as file:
        check_image_size(file.height, file.width, str(path))
        image = array_to_vips(np.array(file.convert("RGBA" if file.has_transparency_data else "RGB")))
        xres, yres = (max(dpi, 0) / MILLIMETRES_PER_INCH for dpi in file.info.get("dpi", (0, 0)))
    return image.copy(xres=xres, yres=yres)


def _decode(path: Path, image: VipsImage, tags: Tags, chunks: Chunks, keep_private: bool) -> SourceImage:
    orientation = get_field(image, "orientation") or 1
    if orientation >= 5:  # transposed
        image = image.copy(xres=image.yres, yres=image.xres)
    metadata = read_metadata(image, tags, chunks, keep_private)
    # An extra sample of type 0 is not alpha: it is a selection that Photoshop saved, for example.
    alpha_index = next(iter(np.flatnonzero(tags.get(Base.ExtraSamples, 1)).tolist()), None)
    image, profile = convert_to_rgb(image, alpha_index)
    try:
        profile = get_rgb_profile(image, profile, chunks)
        transform = icc.make_colour_transform(profile) if profile else None
    except ValueError as error:  # viewers display such a file as sRGB
        logging.getLogger(__name__).warning("Reading %s as sRGB. %s", path, error)
        profile = transform = None
    if orientation > 1:
        image = image.copy_memory().autorot()  # rotation needs random access to the rows
    samples = torch.from_numpy(vips_to_array(image))
    if samples.is_floating_point() and (level := samples.nan_to_num_(0, 1, 0)[::8, ::8, :3].median()) > MAX_MEDIAN:
        raise UniSliderError(f"{path} has a median sample of {level:g}, and 1 is white. Scale its samples to 0..1.")
    metadata = replace(metadata, bit_depth=8 * samples.itemsize, icc_profile=profile)
    return SourceImage(samples.permute(2, 0, 1), transform, metadata)
