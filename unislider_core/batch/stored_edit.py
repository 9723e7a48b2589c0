"""A batch's `state/` directory, with one `MorphEdit` for each photo.

An edit resembles its photo, also where the results hide it: around another mask region, or finer than `long_side`.
So each file is encrypted with a key that only the photo gives, and the batch can be passed on whole.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ..pipeline.morph_edit import MorphEdit
from ..storage.files import write_bytes_atomic


def write_stored_edit(path: Path, secret: str, morph_edit: MorphEdit) -> None:
    header = [len(morph_edit.fields), morph_edit.min_megapixels, morph_edit.measurements, morph_edit.warnings]
    tensors = {f"fields/{index}": field for index, field in enumerate(morph_edit.fields)}
    tensors["keyframe"] = morph_edit.keyframe
    tensors["header"] = torch.frombuffer(bytearray(json.dumps(header), "ascii"), dtype=torch.uint8)
    if morph_edit.edit_region is not None:
        tensors["edit_region"] = morph_edit.edit_region.contiguous()
    write_bytes_atomic(path, _create_cipher(secret).encrypt(safetensors.torch.save(tensors), None))


def read_stored_edit(path: Path, secret: str) -> MorphEdit | None:
    """Return None if the file is missing, truncated or changed, so that the edit is rendered again."""
    from cryptography.exceptions import InvalidTag

    try:
        tensors = safetensors.torch.load(_create_cipher(secret).decrypt(path.read_bytes(), None))
    except (FileNotFoundError, InvalidTag):
        return None
    field_count, min_megapixels, measurements, warnings = json.loads(tensors["header"].numpy().tobytes())
    fields = tuple(tensors[f"fields/{index}"] for index in range(field_count))
    edit_region = tensors.get("edit_region")
    return MorphEdit(tensors["keyframe"], fields, edit_region, min_megapixels, measurements, tuple(warnings))


def _create_cipher(secret: str) -> Any:
    """AES-SIV needs no nonce, so a resumed batch writes the same bytes. Records hold the start of `secret`."""
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    return AESSIV(hashlib.sha512(secret.encode()).digest())
