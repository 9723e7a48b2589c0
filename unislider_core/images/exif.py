"""EXIF tags: parsing that tolerates corruption, and the TIFF tags that libvips neither reads nor writes."""

import logging
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

logger = logging.getLogger(__name__)

type ExifTagValues = dict[int, Any]  # the value of a sub-directory's tag is another such dictionary

_Tag = ExifTags.Base
# The other tags of the main directory describe the source's encoding and orientation.
DESCRIPTIVE_TAGS = (
    *(_Tag.DocumentName, _Tag.ImageDescription, _Tag.Make, _Tag.Model, _Tag.Software, _Tag.DateTime),
    *(_Tag.Artist, _Tag.Copyright, _Tag.Rating, _Tag.XPTitle, _Tag.XPComment, _Tag.XPAuthor, _Tag.XPKeywords),
)
SUBDIRECTORY_TAGS = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
POSITION_DEPENDENT_TAGS = (_Tag.MakerNote, ExifTags.IFD.Interop)  # they hold offsets into the original block
EXIF_PREFIX = b"Exif\0\0"
IFD_ENTRY_SIZE = 12
UNITS_PER_INCH = {2: 1, 3: 2.54}  # by ResolutionUnit: inches or centimetres
UNSPECIFIED_EXTRA_SAMPLE = 0  # such as a selection that Photoshop saved


def parse_exif(block: bytes | None) -> ExifTagValues:
    """Return the descriptive tags of the EXIF `block`, without those that are corrupt."""
    exif = Image.Exif()
    with _skip_if_corrupt("EXIF block"):
        exif.load(block or b"")
        return _get_descriptive_tags(exif)
    return {}


def parse_exif_dpi(block: bytes | None) -> tuple[float, float] | None:
    exif = Image.Exif()
    with _skip_if_corrupt("EXIF resolution"):
        exif.load(block or b"")
        scale = UNITS_PER_INCH[exif.get(_Tag.ResolutionUnit, 2)]
        return scale * float(exif[_Tag.XResolution]), scale * float(exif[_Tag.YResolution])
    return None


def read_tiff_tags(path: Path) -> tuple[ExifTagValues, bool]:
    """Return the descriptive tags of a TIFF file, and whether its extra channels are other data than alpha."""
    exif = Image.Exif()
    with path.open("rb") as file, _skip_if_corrupt("TIFF directory"):
        header = file.read(16)
        exif.bigtiff = b"+" in header[:4]
        exif.endian = "<" if header.startswith(b"II") else ">"
        exif.load_from_fp(file, struct.unpack_from(exif.endian + ("8xQ" if exif.bigtiff else "4xI"), header)[0])
        extra_samples = exif.get(_Tag.ExtraSamples)
        first_extra_sample = extra_samples[0] if isinstance(extra_samples, tuple) else extra_samples
        return _get_descriptive_tags(exif), first_extra_sample == UNSPECIFIED_EXTRA_SAMPLE
    return {}, False


def serialize_exif(tags: ExifTagValues, byte_order: str = ">", offset: int = 8) -> bytes:
    """Return an EXIF block of `tags`, whose directory is addressed as if it lay `offset` bytes into a TIFF file."""
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update(tags)
    return exif.tobytes(offset)


def add_tiff_tags(tiff: bytes, tags: ExifTagValues) -> list[bytes | memoryview]:
    """Return the parts of a copy of the single-page `tiff` with `tags` added to a new directory at its end."""
    if not tags:
        return [tiff]
    byte_order = "<" if tiff.startswith(b"II") else ">"

    def read_entries(data: bytes, offset: int) -> dict[int, bytes]:
        (entry_count,) = struct.unpack_from(f"{byte_order}H", data, offset)
        starts = range(offset + 2, offset + 2 + IFD_ENTRY_SIZE * entry_count, IFD_ENTRY_SIZE)
        return {struct.unpack_from(f"{byte_order}H", data, i)[0]: data[i : i + IFD_ENTRY_SIZE] for i in starts}

    padding = bytes(len(tiff) % 2)  # TIFF offsets are even
    block_offset = len(tiff) + len(padding)
    block = serialize_exif(tags, byte_order, block_offset)[len(EXIF_PREFIX) + 8 :]
    block += bytes(len(block) % 2)
    entries = read_entries(block, 0) | read_entries(tiff, struct.unpack_from(f"{byte_order}I", tiff, 4)[0])
    directory = struct.pack(f"{byte_order}H", len(entries)) + b"".join(entries[tag] for tag in sorted(entries))
    header = tiff[:4] + struct.pack(f"{byte_order}I", block_offset + len(block))
    return [header, memoryview(tiff)[8:], padding, block, directory, bytes(4)]


def _get_descriptive_tags(exif: Image.Exif) -> ExifTagValues:
    tags = _select_valid_tags(exif, [tag for tag in DESCRIPTIVE_TAGS if tag in exif])
    for directory_tag in SUBDIRECTORY_TAGS:
        with _skip_if_corrupt(f"EXIF directory {directory_tag}"):
            directory = exif.get_ifd(directory_tag)
            portable_tags = [tag for tag in directory if tag not in POSITION_DEPENDENT_TAGS]
            if values := _select_valid_tags(directory, portable_tags, directory_tag):
                tags[directory_tag] = values
    return tags


def _select_valid_tags(directory: Mapping[int, Any], tags: list[int], parent_tag: int | None = None) -> ExifTagValues:
    """Return the values of those `tags` that can be serialized again."""
    values = {}
    for tag in tags:
        with _skip_if_corrupt(f"EXIF tag {tag}"):
            value = directory[tag]
            if isinstance(value, str) and not value.isascii():
                value = value.encode("latin-1")  # the file's own bytes; Pillow would write "?" for each
            serialize_exif({tag: value} if parent_tag is None else {parent_tag: {tag: value}})
            values[tag] = value
    return values


@contextmanager
def _skip_if_corrupt(description: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow raises SyntaxError, TypeError, struct.error and others for corrupt tags
        logger.debug("Skipped a corrupt %s: %s", description, error)
