"""Decoding and screening the text of metadata fields."""

import re

# Programs store their own data in descriptive fields: ComfyUI's WebP has the workflow as the camera's make.
PROGRAM_DATA_PATTERN = re.compile(r'\A\s*(?:(?:\w+:\s*)?\[?\{\s*"|<\?xml|<OME|ImageJ=)')
PATH_PATTERN = re.compile(r"(?<![\w:/])(?:[A-Za-z]:[\\/]\w|\\\\\w|~/\w|file:/|/(?:Users|Volumes|home|media|mnt)/)")


def is_descriptive(text: str) -> bool:
    """Return whether `text` is not blank, is not a program's data, and holds no file path."""
    return bool(text.strip()) and not PROGRAM_DATA_PATTERN.match(text) and not PATH_PATTERN.search(text)


def decode_text(value: object) -> str:
    """Return an EXIF, IPTC or PNG value without the characters that XML forbids. Bytes are UTF-8 or Latin-1."""
    try:
        text = value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError as error:
        text = error.object.decode("latin-1")
    return re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", text)
