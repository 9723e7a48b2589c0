"""The allowlist of EXIF tags, and reading and writing them with Pillow."""

import io
import logging
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

from PIL import Image, TiffImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from .text_values import decode_text, is_descriptive

type Tags = dict[Any, Any]  # the value of a subdirectory's tag is another such dictionary

EXIF_PREFIX = b"Exif\0\0"
MAIN_TAG_NAMES = "Artist Copyright ImageDescription Make Model Rating RatingPercent XPAuthor XPKeywords XPTitle"
CAPTURE_TAG_NAMES = """
    ExifVersion DateTimeOriginal DateTimeDigitized OffsetTimeOriginal OffsetTimeDigitized SubsecTimeOriginal
    LensMake LensModel LensSpecification FocalLength FocalLengthIn35mmFilm MaxApertureValue FNumber ApertureValue
    ExposureTime ShutterSpeedValue ExposureBiasValue ExposureProgram ExposureMode MeteringMode Flash WhiteBalance
    LightSource ISOSpeedRatings ISOSpeed SensitivityType RecommendedExposureIndex"""
ENCODING_TAG_NAMES = """
    NewSubfileType SubIFDs DNGVersion PhotometricInterpretation BitsPerSample SampleFormat ExtraSamples
    XResolution YResolution ResolutionUnit"""  # read, and never copied
SERIAL_NUMBER_TAGS = (Base.BodySerialNumber, Base.LensSerialNumber)


def read_tags(file: BinaryIO) -> Tags:
    """Return the tags of the first image in `file`, which is a TIFF file or an EXIF block without its prefix."""
    exif = Image.Exif()
    tags: Tags = {}
    with _skip_if_corrupt("TIFF directory"):
        header = file.read(16)
        exif.bigtiff = b"+" in header[:4]
        exif.endian = "<" if header.startswith(b"II") else ">"
        exif.load_from_fp(file, struct.unpack_from(exif.endian + ("8xQ" if exif.bigtiff else "4xI"), header)[0])
        names = MAIN_TAG_NAMES.split() + ENCODING_TAG_NAMES.split()
        tags = {Base[name]: exif[Base[name]] for name in names if Base[name] in exif}
    for directory_tag in (IFD.Exif, IFD.GPSInfo):
        tags[directory_tag] = {}
        with _skip_if_corrupt(f"EXIF directory {directory_tag}"):
            tags[directory_tag] = exif.get_ifd(directory_tag)
    return tags


def parse_exif(block: bytes | None) -> Tags:
    return read_tags(io.BytesIO((block or b"").removeprefix(EXIF_PREFIX)))


def select_allowed_tags(tags: Tags, keep_private: bool) -> Tags:
    """Return the descriptive ones of the `tags` from `read_tags`. `keep_private` adds GPS and serial numbers."""
    capture_tags = [Base[name] for name in CAPTURE_TAG_NAMES.split()] + [*SERIAL_NUMBER_TAGS] * keep_private
    selected = _select_valid_tags(tags, [Base[name] for name in MAIN_TAG_NAMES.split()])
    for directory_tag, allowed_tags in ((IFD.Exif, capture_tags), (IFD.GPSInfo, [*GPS] * keep_private)):
        if values := _select_valid_tags(tags[directory_tag], allowed_tags, directory_tag):
            selected[directory_tag] = values
    return selected


def serialize_exif(tags: Tags) -> bytes:
    exif = Image.Exif()
    exif.update(tags)
    return exif.tobytes()


def make_tiff_prefix(tiff: bytes, tags: Tags) -> bytes:
    """Return the bytes that add `tags`, which libvips cannot write, when they are prepended to the file `tiff`."""
    directory = TiffImagePlugin.ImageFileDirectory_v2(tiff[:8])
    file = io.BytesIO(tiff)
    file.seek(directory.next)
    directory.load(file)
    directory.update(dict(directory) | tags)  # only the tags that were accessed are saved
    prefix = io.BytesIO()
    directory.save(prefix)  # it adds its own length to the strip offsets
    return prefix.getvalue()


def _select_valid_tags(directory: Mapping[int, Any], tags: list[Any], parent_tag: int | None = None) -> Tags:
    """Return the values of those `tags` that `directory` has, and that can be serialized again."""
    values = {}
    for tag in directory.keys() & tags:
        with _skip_if_corrupt(f"EXIF tag {tag}"):
            value = directory[tag]
            if isinstance(value, str) and not value.isascii():
                value = value.encode("latin-1")  # the file's own bytes; Pillow would write "?" for each
            serialize_exif({tag: value} if parent_tag is None else {parent_tag: {tag: value}})
            if parent_tag is not None or is_descriptive(decode_text(value)):
                values[tag] = value
    return values


@contextmanager
def _skip_if_corrupt(description: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow raises SyntaxError, TypeError, struct.error and others for corrupt tags
        logging.getLogger(__name__).debug("Skipped a corrupt %s: %s", description, error)
