"""A batch's `state/` directory, with one `MorphEdit` for each photo.

An edit resembles its photo, also where the results hide it: around another mask region, or finer than `long_side`.
So each file is encrypted with a key that only the photo gives, and the batch can be passed on whole.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from ..pipeline.morph_edit import MorphEdit
from ..storage.files import write_bytes_atomic

TAG_BYTES = 32


def write_stored_edit(path: Path, key: bytes, morph_edit: MorphEdit) -> None:
    header = [len(morph_edit.fields), morph_edit.min_megapixels, morph_edit.measurements, morph_edit.notes]
    tensors = {f"fields/{index}": field for index, field in enumerate(morph_edit.fields)}
    tensors["keyframe"] = morph_edit.keyframe
    tensors["header"] = torch.frombuffer(bytearray(json.dumps(header), "ascii"), dtype=torch.uint8)
    if morph_edit.edit_region is not None:
        tensors["edit_region"] = morph_edit.edit_region.contiguous()
    data = safetensors.torch.save(tensors)
    tag = _compute_tag(key, data)
    write_bytes_atomic(path, tag, _apply_keystream(key + tag, data))


def read_stored_edit(path: Path, key: bytes) -> MorphEdit | None:
    """Return None if the file is missing, truncated or changed, so that the edit is rendered again."""
    if not path.is_file():
        return None
    contents = path.read_bytes()
    tag = contents[:TAG_BYTES]
    data = _apply_keystream(key + tag, contents[TAG_BYTES:])
    if _compute_tag(key, data) != tag:
        return None
    tensors = safetensors.torch.load(data)
    field_count, min_megapixels, measurements, notes = json.loads(tensors["header"].numpy().tobytes())
    fields = tuple(tensors[f"fields/{index}"] for index in range(field_count))
    return MorphEdit(tensors["keyframe"], fields, tensors.get("edit_region"), min_megapixels, measurements, (*notes,))


def _compute_tag(key: bytes, data: bytes) -> bytes:
    """The tag is also the nonce, so no two edits share a keystream."""
    return hashlib.blake2b(data, digest_size=TAG_BYTES, key=key).digest()


def _apply_keystream(seed: bytes, data: bytes) -> bytes:
    keystream = hashlib.shake_256(seed).digest(len(data))
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(keystream, np.uint8)).tobytes()
