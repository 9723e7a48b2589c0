"""Decoding image files to upright RGB samples, as a viewer displays them."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import BmpImagePlugin

from ..config.limits import MAX_ASPECT_RATIO, MAX_FILE_BYTES, MAX_PIXELS
from ..config.requirements import get_install_command
from ..errors import UniSliderError
from . import icc
from .exif import EXIF_PREFIX, parse_exif, read_tags
from .geometry import Size
from .libvips import VipsImage, array_to_vips, get_field, import_pyvips, with_blobs
from .metadata import MILLIMETRES_PER_INCH, read_metadata, read_png_info
from .source_image import SourceImage

logger = logging.getLogger(__name__)

# The content selects the decoder, so libvips' other loaders (SVG, CSV and so on) never see a user's file.
SIGNATURES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "webp": rb"RIFF.{4}WEBP",
    "gif": rb"GIF8",
    "bmp": rb"BM",
    "avif": rb".{4}ftyp.*avi[fs]",
    "heif": rb".{4}ftyp",
}
JPEG_END_MARKER = b"\xff\xd9"
H273_DISPLAY_P3 = 12  # the code of these primaries in a HEIF's `nclx` box


def read_image(path: Path | str, *, keep_private_metadata: bool = False) -> SourceImage:
    """Read an image with its own bit depth, colour space and metadata, so that results can keep them.

    Args:
        path: A JPEG, PNG, TIFF, WebP, HEIC, AVIF, BMP or GIF file. Only its first page or frame is read.
        keep_private_metadata: Also keep the location and serial numbers, besides the descriptive metadata.

    Returns:
        The upright image. Grey and palette images become RGB; CMYK and Lab images become sRGB.

    Raises:
        UniSliderError: The file is missing, truncated, of another format, or past a size limit.
    """
    return _process_file(Path(path), partial(_decode, keep_private=keep_private_metadata))


def verify_image(path: Path) -> Size:
    """Return the upright size of an image file. It raises as `read_image` does, but keeps no samples in memory."""

    def scan_image(_path: Path, _file_format: str, image: VipsImage) -> Size:
        image.avg()
        return (image.width, image.height) if _is_transposed(image) else (image.height, image.width)

    return _process_file(path, scan_image)


def check_image_size(height: int, width: int, name: str) -> None:
    """Raise `UniSliderError` if the image called `name` is past the limit on pixel count or aspect ratio."""
    if height * width > MAX_PIXELS:
        raise UniSliderError(f"{name} is {width} x {height}, past the limit of {MAX_PIXELS // 10**6} megapixels.")
    if max(height, width) > MAX_ASPECT_RATIO * min(height, width):
        raise UniSliderError(
            f"{name} is {width} x {height}, past the limit of {MAX_ASPECT_RATIO}:1 for the aspect ratio."
        )


def _process_file[T](path: Path, process: Callable[[Path, str, VipsImage], T]) -> T:
    file_format = _detect_format(path)
    pyvips = import_pyvips()
    try:
        image = _open(path, file_format)
        check_image_size(image.height, image.width, str(path))
        try:
            return process(path, file_format, image)
        except pyvips.Error:
            if file_format != "jpeg":
                raise
        # If only the end marker is missing, the completed file decodes without a warning.
        completed = path.read_bytes() + JPEG_END_MARKER
        return process(
            path, file_format, pyvips.Image.jpegload_buffer(completed, access="sequential", fail_on="warning")
        )
    except (pyvips.Error, OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = (getattr(error, "detail", None) or str(error)).strip().rpartition("\n")[2]
        raise UniSliderError(f"Cannot decode image {path}: it is truncated or corrupt ({cause}).") from error


def _detect_format(path: Path) -> str:
    if not path.is_file():
        raise UniSliderError(f"Image file {path} does not exist.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UniSliderError(f"{path} is past the limit of {MAX_FILE_BYTES / 1e9:g} GB for an image file.")
    try:
        with path.open("rb") as file:
            header = file.read(32)
    except OSError as error:
        raise UniSliderError(f"Cannot read image {path}: {error.strerror}.") from error
    for file_format, signature in SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            return file_format
    raise UniSliderError(f"Cannot decode image {path}: expected one of {', '.join(SIGNATURES).upper()}.")


def _open(path: Path, file_format: str) -> VipsImage:
    """Open `path`. libvips reads only the header here; the two formats that it lacks are decoded at once."""
    if file_format == "heif":
        return _decode_heif(path)
    if file_format == "bmp":
        return _decode_bmp(path)
    pyvips = import_pyvips()
    load = getattr(pyvips.Image, f"{'heif' if file_format == 'avif' else file_format}load_source")
    # With "truncated", the TIFF loader fills missing rows with black.
    options: dict[str, Any] = {"fail_on": "error" if file_format == "tiff" else "truncated"}
    if file_format in ("png", "tiff"):
        options["unlimited"] = True  # many text chunks, or one large strip; our own limits still apply
    return load(pyvips.Source.new_from_file(os.fsencode(path)), access="sequential", **options)


def _decode_heif(path: Path) -> VipsImage:
    try:
        from pillow_heif import open_heif
    except ImportError as error:  # optional in ComfyUI, where it could upgrade the host's Pillow
        command = get_install_command(["pillow-heif"])
        raise UniSliderError(
            f"Cannot decode image {path}: HEIC needs pillow-heif. Install it with: {command}"
        ) from error

    file = open_heif(path, convert_hdr_to_8bit=False)
    width, height = file.size
    check_image_size(height, width, str(path))
    samples = np.atleast_3d(np.asarray(file))
    profile = file.info.get("icc_profile")
    if not profile and file.info.get("nclx_profile", {}).get("color_primaries") == H273_DISPLAY_P3:
        profile = icc.make_rgb_profile(None, icc.DISPLAY_P3_CHROMATICITIES)
    exif = file.info.get("exif")
    blobs = {"icc-profile-data": profile, "xmp-data": file.info.get("xmp")}
    blobs["exif-data"] = exif and EXIF_PREFIX + exif.removeprefix(EXIF_PREFIX)
    image = with_blobs(array_to_vips(samples), blobs)
    image.remove("orientation")  # libheif has applied the container's rotation, which the EXIF tag only repeats
    return image


def _decode_bmp(path: Path) -> VipsImage:
    with BmpImagePlugin.BmpImageFile(path) as file:
        check_image_size(file.height, file.width, str(path))
        image = array_to_vips(np.array(file.convert("RGBA" if file.has_transparency_data else "RGB")))
        xres, yres = (max(dpi, 0) / MILLIMETRES_PER_INCH for dpi in file.info.get("dpi", (0, 0)))
    return image.copy(xres=xres, yres=yres)


def _decode(path: Path, file_format: str, image: VipsImage, keep_private: bool) -> SourceImage:
    png_info = read_png_info(path) if file_format == "png" else {}
    with path.open("rb") as file:
        tags = read_tags(file) if file_format == "tiff" else parse_exif(get_field(image, "exif-data"))
    has_spot_channels = file_format == "tiff" and np.ravel(tags.get(338))[0] == 0
    if _is_transposed(image):
        image = image.copy(xres=image.yres, yres=image.xres)
    metadata = read_metadata(image, tags, png_info, keep_private)

    image, profile = _convert_to_rgb(image, has_spot_channels)
    try:
        profile = _get_rgb_profile(profile) or _get_png_profile(png_info)
        transform = icc.make_colour_transform(profile) if profile else None
    except ValueError as error:  # viewers display such a file as sRGB
        logger.warning("Reading %s as sRGB. %s", path, error)
        profile = transform = None
    if (get_field(image, "orientation") or 1) > 1:
        image = image.copy_memory().autorot()  # rotation needs random access to the rows
    samples = torch.from_numpy(image.numpy().reshape(image.height, image.width, image.bands))
    if samples.is_floating_point():
        samples.nan_to_num_(0, 1, 0)
    metadata = replace(metadata, bit_depth=8 * samples.itemsize, icc_profile=profile)
    return SourceImage(samples.permute(2, 0, 1), transform, metadata)


def _is_transposed(image: VipsImage) -> bool:
    return (get_field(image, "orientation") or 1) >= 5


def _convert_to_rgb(image: VipsImage, has_spot_channels: bool) -> tuple[VipsImage, bytes | None]:
    """Return `image` as RGB or RGBA in uint8, uint16 or float32, and the embedded profile if it still applies."""
    profile = get_field(image, "icc-profile-data")
    if image.interpretation in ("lab", "labs", "labq"):
        image = image.colourspace("srgb" if image.interpretation == "labq" else "rgb16")
        profile = None
    image = image.cast({"uchar": "uchar", "float": "float", "double": "float"}.get(image.format, "ushort"))
    is_cmyk = image.interpretation == "cmyk"
    is_grey = image.bands < 3 or image.interpretation in ("b-w", "grey16")
    colour_count = 4 if is_cmyk else 1 if is_grey else 3
    if profile and icc.get_colour_space_signature(profile) != {4: "CMYK", 1: "GRAY", 3: "RGB"}[colour_count]:
        profile = None

    colours = image.extract_band(0, n=colour_count)
    if is_cmyk:
        colours = _convert_cmyk_to_srgb(colours, has_profile=profile is not None)
        profile = None
    elif is_grey:
        colours = colours.bandjoin([colours, colours])
    has_alpha = image.bands > colour_count and not has_spot_channels
    return colours.bandjoin(image[colour_count]) if has_alpha else colours, profile


def _convert_cmyk_to_srgb(image: VipsImage, has_profile: bool) -> VipsImage:
    bit_depth = 8 if image.format == "uchar" else 16
    if has_profile:
        return image.icc_transform("srgb", embedded=True, intent="perceptual", depth=bit_depth)
    reflectance = image.invert()  # with no profile, browsers multiply the inks
    return (reflectance[:3] * reflectance[3] / (2**bit_depth - 1)).rint().cast(image.format)


def _get_rgb_profile(profile: bytes | None) -> bytes | None:
    is_grey = profile and icc.get_colour_space_signature(profile) == "GRAY"
    return icc.convert_grey_profile(profile) if profile and is_grey else profile


def _get_png_profile(png_info: dict[str, Any]) -> bytes | None:
    """Return the profile that a PNG's gAMA and cHRM chunks describe. By convention, gamma 2.2 alone means sRGB."""
    encoding_gamma = png_info.get("gamma")
    if "srgb" in png_info or not isinstance(encoding_gamma, float) or not 0.1 <= encoding_gamma <= 10:
        return None
    chromaticities = png_info.get("chromaticity", ())
    if len(chromaticities) != 8 or not all(chromaticities[1::2]):
        chromaticities = icc.SRGB_CHROMATICITIES
    if np.allclose([encoding_gamma, *chromaticities], [1 / 2.2, *icc.SRGB_CHROMATICITIES], atol=0.005):
        return None
    return icc.make_rgb_profile(1 / encoding_gamma, chromaticities)
