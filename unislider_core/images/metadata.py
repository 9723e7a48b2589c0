"""Reading a file's resolution and descriptive metadata into a form that every output format can store."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import ExifTags, PngImagePlugin

from .exif import ExifTagValues, parse_exif, parse_exif_dpi, serialize_exif
from .libvips import VipsImage, get_field
from .source_image import ImageMetadata

MILLIMETRES_PER_INCH = 25.4
MAX_DPI = 65_536
PNG_SIGNATURE_SIZE = 8
IPTC_RESOURCE_HEADER = b"8BIM\x04\x04\0\0"  # in a JPEG's Photoshop segment
PNG_IPTC_KEYWORD = "Raw profile type iptc"  # as ImageMagick and ExifTool write it: a name, a length, and hex digits
# Other keywords hold a program's own data, such as a ComfyUI workflow with its file paths.
PNG_KEYWORDS = ("Title", "Author", "Description", "Copyright", "Creation Time", "Disclaimer", "Source", "Comment")
EXIF_TAGS_BY_KEYWORD = {
    "Description": ExifTags.Base.ImageDescription,
    "Author": ExifTags.Base.Artist,
    "Copyright": ExifTags.Base.Copyright,
}
KEYWORDS_BY_IPTC_DATASET = {(2, 5): "Title", (2, 80): "Author", (2, 116): "Copyright", (2, 120): "Description"}


def read_metadata(image: VipsImage, png_info: dict[str, Any], tiff_tags: ExifTagValues) -> ImageMetadata:
    """Collect the metadata of the upright `image`. Author, description and copyright go into both EXIF and text."""
    tags = tiff_tags or parse_exif(get_field(image, "exif-data"))
    iptc = _extract_iptc(get_field(image, "iptc-data") or _parse_raw_profile(png_info.get(PNG_IPTC_KEYWORD, "")))
    text = dict(_parse_iptc_text(iptc or b""))
    text |= {keyword: _decode_text(tags[tag]) for keyword, tag in EXIF_TAGS_BY_KEYWORD.items() if tag in tags}
    text |= {key.title(): str(value) for key, value in png_info.items() if key.title() in PNG_KEYWORDS}
    text = {keyword: value for keyword, value in text.items() if value.strip()}
    tags = {tag: text[keyword].encode() for keyword, tag in EXIF_TAGS_BY_KEYWORD.items() if keyword in text} | tags
    xmp = get_field(image, "xmp-data")
    return ImageMetadata(
        dpi=_get_dpi(image),
        exif=serialize_exif(tags) if tags else None,
        # The samples are upright now, and a thumbnail would show what the edit removed.
        xmp=remove_xmp_properties(xmp, b"tiff:Orientation", b"xmp:Thumbnails", b"xap:Thumbnails") if xmp else None,
        iptc=iptc,
        text=text,
    )


def read_png_info(path: Path) -> dict[str, Any]:
    """Return a PNG's text and colour chunks. libvips ignores the latter, and decodes Latin-1 text as UTF-8."""
    with path.open("rb") as file, suppress(struct.error, SyntaxError):  # raised where the chunks end
        stream = PngImagePlugin.PngStream(file)
        file.seek(PNG_SIGNATURE_SIZE)
        while True:
            chunk_type, position, length = stream.read()
            if chunk_type in (b"gAMA", b"cHRM", b"sRGB", b"tEXt", b"zTXt", b"iTXt"):
                with suppress(ValueError, OSError, SyntaxError):  # a corrupt or oversized optional chunk
                    stream.call(chunk_type, position, length)
            file.seek(position + length + 4)
    return {str(key): value for key, value in stream.im_info.items()}


def remove_xmp_properties(xmp: bytes, *names: bytes) -> bytes:
    """Remove the properties `names`, stored as attributes or as elements, from the packet `xmp`."""
    for name in names:
        xmp = re.sub(rb"""\s%b=("[^"]*"|'[^']*')""" % name, b"", xmp)
        before, _, remainder = xmp.partition(b"<%b>" % name)
        _, end_tag, after = remainder.partition(b"</%b>" % name)
        if end_tag:
            xmp = before + after
    return xmp


def _get_dpi(image: VipsImage) -> tuple[float, float] | None:
    dpi = (image.xres * MILLIMETRES_PER_INCH, image.yres * MILLIMETRES_PER_INCH)
    if image.xres == 1:  # libvips' default, which it leaves on WebP and HEIF
        dpi = parse_exif_dpi(get_field(image, "exif-data")) or (0, 0)
    if not all(1 < value < MAX_DPI for value in dpi):
        return None
    return round(dpi[0], 1), round(dpi[1], 1)  # PNG stores whole pixels per metre: 300 DPI is read as 299.9994


def _parse_raw_profile(text: str) -> bytes | None:
    with suppress(ValueError):
        return bytes.fromhex(text.split("\n", 3)[-1]) or None
    return None


def _extract_iptc(block: bytes | None) -> bytes | None:
    if not block or not block.startswith((b"Photoshop", b"8BIM")):
        return block
    resource = block.partition(IPTC_RESOURCE_HEADER)[2]
    return resource[4:][: int.from_bytes(resource[:4])] or None


def _parse_iptc_text(iptc: bytes) -> Iterator[tuple[str, str]]:
    offset = 0
    while len(iptc) >= offset + 5 and iptc[offset] == 0x1C:
        record, dataset, length = struct.unpack_from(">xBBH", iptc, offset)
        if keyword := KEYWORDS_BY_IPTC_DATASET.get((record, dataset)):
            yield keyword, _decode_text(iptc[offset + 5 : offset + 5 + length])
        offset += 5 + length


def _decode_text(value: object) -> str:
    """Decode an EXIF or IPTC string. Programs store either UTF-8 or Latin-1 there."""
    if not isinstance(value, bytes):
        return value.strip("\0") if isinstance(value, str) else ""
    try:
        return value.strip(b"\0").decode()
    except UnicodeDecodeError:
        return value.strip(b"\0").decode("latin-1")
