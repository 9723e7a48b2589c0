"""Lazy import of pyvips, so that only reading or writing a file loads libvips."""

import logging
from functools import cache
from typing import Any

import numpy as np

type VipsImage = Any


@cache
def import_pyvips() -> Any:
    # libvips logs each recoverable defect of a file, often once a row. Unrecoverable ones raise `pyvips.Error`.
    logging.getLogger("pyvips").setLevel(logging.ERROR)
    import pyvips

    pyvips.cache_set_max(0)  # the operation cache would keep decoded images allocated and their files open
    return pyvips


def array_to_vips(samples: np.ndarray) -> VipsImage:
    """Wrap RGB or RGBA `samples` [H, W, C], without a copy if they are contiguous."""
    samples = np.ascontiguousarray(samples)
    height, width, channel_count = samples.shape
    band_format = {"uint8": "uchar", "uint16": "ushort", "float32": "float"}[samples.dtype.name]
    image = import_pyvips().Image.new_from_memory(samples.data, width, height, channel_count, band_format)
    return image.copy(interpretation={"uchar": "srgb", "ushort": "rgb16", "float": "scrgb"}[band_format])


def vips_to_array(image: VipsImage) -> np.ndarray:
    return image.numpy().reshape(image.height, image.width, image.bands)


def get_field(image: VipsImage, name: str) -> Any:
    """Return the metadata field `name` of `image`, or None if it is absent."""
    return image.get(name) if image.get_typeof(name) else None


def with_blobs(image: VipsImage, blobs: dict[str, bytes | None]) -> VipsImage:
    """Return `image` with each non-empty value of `blobs` as a metadata field."""
    image = image.copy()
    for name, blob in blobs.items():
        if blob:
            image.set_type(import_pyvips().GValue.blob_type, name, blob)
    return image
