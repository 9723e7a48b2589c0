"""The JSON record from which a batch, or a run of a training command, resumes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import UniSliderError
from .files import check_format_version

MAX_RECORD_BYTES = 200_000_000


def read_resume_record(path: Path, required_key: str, max_version: int) -> dict[str, Any]:
    """Return the record at `path`, or an empty dict if there is none. No other command's has `required_key`."""
    if not path.is_file():
        return {}
    if path.stat().st_size > MAX_RECORD_BYTES:
        raise make_invalid_record_error(path, f"it is past the limit of {MAX_RECORD_BYTES // 10**6} MB")
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise make_invalid_record_error(path, str(error)) from error
    if not isinstance(record, dict) or required_key not in record:
        raise make_invalid_record_error(path, f"it has no key {required_key!r}, so another command wrote it")
    check_format_version(path, record.get("format_version", 1), max_version)
    return record


def check_arguments_match(directory: Path, noun: str, expected: Mapping[str, Any], actual: Mapping[str, Any]) -> None:
    """Refuse to resume the `noun` in `directory` if a key of both mappings has different values."""
    descriptions = {"data": "other photos or instructions", "references_digest": "other references"}
    differences = [
        descriptions.get(name, f"{name} {expected[name]}, got {value}")
        for name, value in actual.items()
        if expected.get(name, value) != value
    ]
    if differences:
        raise make_mismatch_error(directory, noun, "; ".join(differences))


def make_mismatch_error(directory: Path, noun: str, difference: str) -> UniSliderError:
    return UniSliderError(
        f"Output directory {directory} holds a {noun} with {difference}: "
        f"repeat that {noun}'s arguments to resume it, or choose a new output directory."
    )


def make_invalid_record_error(path: Path, cause: str) -> UniSliderError:
    return UniSliderError(f"Invalid record {path} ({cause}): restore it, or choose another directory.")
