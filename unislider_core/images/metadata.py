"""Collecting a file's resolution and allowed metadata in a form that every output format can store."""

import io
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import IptcImagePlugin, PngImagePlugin
from PIL.ExifTags import Base

from .exif import Tags, select_allowed_tags, serialize_exif
from .libvips import VipsImage, get_field
from .source_image import ImageMetadata
from .text_values import decode_text, is_descriptive
from .xmp import get_values, make_property, parse_xmp, serialize_xmp

type Chunks = dict[Any, Any]  # what libvips omits of a PNG's chunks or a HEIF's boxes, under Pillow's names and "cicp"
type IptcRecords = dict[tuple[int, Any], list[bytes]]  # by record and dataset number

MILLIMETRES_PER_INCH = 25.4
UNITS_PER_INCH = {2: 1, 3: 2.54}  # by ResolutionUnit: inches or centimetres
MAX_DPI = 65_536
IPTC_RESOURCE_HEADER = b"8BIM\x04\x04\0\0"  # in a JPEG's Photoshop segment
PNG_PROFILE_PREFIX = "Raw profile type "  # as ImageMagick and ExifTool write it: a name, a length, and hex digits
# One field in each standard: its XMP name, IPTC dataset, EXIF tag and PNG keyword.
FIELDS = (
    ("dc:creator", 80, Base.Artist, "Author"),
    ("dc:rights", 116, Base.Copyright, "Copyright"),
    ("dc:description", 120, Base.ImageDescription, "Description"),
    ("dc:title", 5, None, "Title"),
    ("dc:subject", 25, None, None),
    ("xmp:Rating", None, Base.Rating, None),  # libvips omits this tag from JPEG and WebP
    ("photoshop:Headline", 105, None, None),
    ("photoshop:Credit", 110, None, None),
    ("photoshop:Source", 115, None, None),
    ("photoshop:DateCreated", 55, None, "Creation Time"),
    ("xmpRights:UsageTerms", None, None, "Disclaimer"),
)
PRIVATE_FIELDS = (
    ("photoshop:City", 90, None, None),
    ("Iptc4xmpCore:Location", 92, None, None),
    ("photoshop:State", 95, None, None),
    ("photoshop:Country", 101, None, None),
)
IPTC_ONLY_DATASETS = ((1, 90), (2, 0), (2, 60))  # the character set, the version and the time of capture
# Pillow parses IPTC only as an image file, which must have these records: bands, width, height and compression.
IPTC_IMAGE_RECORDS = {(3, 60): [b"\1\0"], (3, 20): [b"\1"], (3, 30): [b"\1"], (3, 120): [b"\1"]}


def read_metadata(image: VipsImage, tags: Tags, chunks: Chunks, keep_private: bool) -> ImageMetadata:
    """Collect the allowed metadata of the upright `image`. Each of `FIELDS` is copied to the standards that lack it."""
    exif = select_allowed_tags(tags, keep_private)
    properties = parse_xmp(get_field(image, "xmp-data") or chunks.get("xmp"), keep_private)
    iptc = _parse_iptc(get_field(image, "iptc-data") or chunks.get("iptc", b""))
    png_text = {keyword.title(): value for keyword, value in chunks.items()}
    records: IptcRecords = {key: iptc[key] for key in IPTC_ONLY_DATASETS if key in iptc}
    text = {}
    for name, dataset, tag, keyword in FIELDS + PRIVATE_FIELDS * keep_private:
        records[2, dataset] = [item for item in iptc.get((2, dataset), []) if is_descriptive(decode_text(item))]
        candidates = map(decode_text, records[2, dataset] or [png_text.get(keyword) or exif.get(tag, "")])
        values = get_values(properties[name]) if name in properties else list(filter(is_descriptive, candidates))
        if values and name == "photoshop:DateCreated":
            values = [re.sub(r"^(\d{4}):?(\d\d):?(\d\d)", r"\1-\2-\3", values[0]).replace(" ", "T")]
        if values:
            properties.setdefault(name, make_property(name, values))
        if values and keyword:
            text[keyword] = "; ".join(values)
            if tag:
                exif.setdefault(tag, text[keyword].encode())
    return ImageMetadata(
        dpi=_get_dpi(image, tags),
        exif=serialize_exif(exif) if exif else None,
        xmp=serialize_xmp(properties),
        iptc=_serialize_iptc(records) or None,
        text=text,
    )


def read_png_chunks(path: Path) -> Chunks:
    """Return a PNG's colour and metadata chunks. libvips ignores many, and decodes Latin-1 text as UTF-8."""
    with path.open("rb") as file, suppress(struct.error, SyntaxError):  # raised where the chunks end
        stream = PngImagePlugin.PngStream(file)
        file.seek(8)  # the signature
        while True:
            chunk_type, position, length = stream.read()
            if chunk_type == b"cICP" and length == 4:
                stream.im_info["cicp"] = tuple(file.read(length))
            elif chunk_type in (b"gAMA", b"cHRM", b"sRGB", b"tEXt", b"zTXt", b"iTXt", b"eXIf"):
                with suppress(ValueError, OSError, SyntaxError):  # a corrupt or oversized optional chunk
                    stream.call(chunk_type, position, length)
            file.seek(position + length + 4)
    chunks: Chunks = stream.im_info
    for name in ("exif", "xmp", "iptc"):
        if not isinstance(chunks.get(name), bytes):  # a text chunk may have the same name
            chunks[name] = b""
            with suppress(ValueError):
                _, byte_count, *lines = chunks.get(PNG_PROFILE_PREFIX + name, "").split()
                chunks[name] = bytes.fromhex("".join(lines)[: 2 * int(byte_count)])
    return chunks


def _get_dpi(image: VipsImage, tags: Tags) -> tuple[float, float] | None:
    dpi = [image.xres * MILLIMETRES_PER_INCH, image.yres * MILLIMETRES_PER_INCH]
    with suppress(KeyError, TypeError, ValueError):
        if image.xres == 1:  # libvips' default, which it leaves on WebP and HEIF
            scale = UNITS_PER_INCH[tags.get(Base.ResolutionUnit, 2)]
            dpi = [scale * float(tags.get(tag, 0)) for tag in (Base.XResolution, Base.YResolution)]
        if all(1 < value < MAX_DPI for value in dpi):
            return round(dpi[0], 1), round(dpi[1], 1)  # PNG stores whole pixels per metre: 300 is read as 299.9994
    return None


def _parse_iptc(block: bytes) -> IptcRecords:
    with suppress(ValueError, OSError, SyntaxError):  # corrupt records
        if block[3:4] == b"\x1c" != block[:1]:  # libtiff swaps those of a big-endian TIFF as 32-bit integers
            block = np.frombuffer(block, np.uint32).byteswap().tobytes()
        if block.startswith((b"Photoshop", b"8BIM")):
            resource = block.partition(IPTC_RESOURCE_HEADER)[2]
            block = resource[4:][: int.from_bytes(resource[:4])]
        data: Any = IptcImagePlugin.IptcImageFile(io.BytesIO(_serialize_iptc(IPTC_IMAGE_RECORDS) + block)).info
        return {key: list(filter(None, value if isinstance(value, list) else [value])) for key, value in data.items()}
    return {}


def _serialize_iptc(records: IptcRecords) -> bytes:
    items = sorted(((key, item) for key in records for item in records[key]), key=lambda pair: pair[0])
    return b"".join(struct.pack(">3BH", 0x1C, *key, len(item)) + item for key, item in items if len(item) < 2**15)
