"""Atomic file writes, and checks of output directories."""

import hashlib
import json
import os
import re
import shutil
import time
import unicodedata
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import UniSliderError

LOCK_FILE_NAME = ".unislider.lock"
REPLACE_TIMEOUT_SECONDS = 5
DIGEST_SAMPLE_COUNT = 64
DIGEST_SAMPLE_BYTES = 4096
PARTIAL_NAME_PATTERN = re.compile(r"\.unislider-\w+\.partial")
SYSTEM_NAME_PATTERN = re.compile(r"\._.+|\.DS_Store|Thumbs\.db|desktop\.ini", re.IGNORECASE)  # macOS's and Windows' own


def check_directory_is_empty(directory: Path) -> None:
    """Raise `UniSliderError` if `directory` holds anything but system files, our lock and partial files."""
    if directory.is_file():
        raise UniSliderError(f"Output directory {directory} is a file: choose a new or empty directory.")
    names = {path.name for path in directory.iterdir()} - {LOCK_FILE_NAME} if directory.is_dir() else set()
    if not all(PARTIAL_NAME_PATTERN.fullmatch(name) or SYSTEM_NAME_PATTERN.fullmatch(name) for name in names):
        raise UniSliderError(f"Output directory {directory} is not empty: choose a new or empty directory.")


def check_file_exists(path: Path, parameter: str) -> None:
    if not path.exists():
        raise UniSliderError(f"{parameter} {path} does not exist.")


def check_file_is_new(path: Path) -> None:
    if path.exists():
        raise UniSliderError(f"Output file {path} exists: delete it, or choose another name.")


def check_format_version(path: Path, version: object, max_version: int) -> None:
    if version not in range(1, max_version + 1):
        raise UniSliderError(f"{path} has format version {version}, expected at most {max_version}: update UniSlider.")


def compute_sampled_digest(paths: Iterable[Path]) -> str:
    """Return a digest of evenly spaced samples of weight files, which does not depend on their location."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, size // DIGEST_SAMPLE_COUNT + 1):
                file.seek(offset)
                digest.update(file.read(DIGEST_SAMPLE_BYTES))
    return digest.hexdigest()[:24]


def normalize_file_name(name: str) -> str:
    """Return a key that is equal for the names that Windows or macOS treats as one file."""
    return unicodedata.normalize("NFC", name).casefold()


def make_partial_path(directory: Path) -> Path:
    """Return a unique hidden path in `directory` for something that is still being written."""
    return directory / f".unislider-{uuid.uuid4().hex[:12]}.partial"


def write_json(path: Path, record: dict[str, Any]) -> None:
    text = json.dumps(record, indent=2, ensure_ascii=False, default=str) + "\n"
    write_bytes_atomic(path, text.encode(errors="backslashreplace"))  # a file name may hold lone surrogates


def write_bytes_atomic(path: Path, *parts: bytes | memoryview) -> None:
    with replace_atomically(path) as partial_path, partial_path.open("wb") as file:
        file.writelines(parts)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield the path to write to. After a kill or a full disk, `path` is the old file or the complete new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = make_partial_path(path.parent)
    try:
        yield partial_path
        with partial_path.open("r+b") as file:
            os.fsync(file.fileno())
        replace_path(partial_path, path)
    finally:
        partial_path.unlink(missing_ok=True)


def replace_path(source: Path, target: Path) -> None:
    """Rename `source` to `target`, with retries: on Windows, a virus scanner may have either file open."""
    deadline = time.monotonic() + REPLACE_TIMEOUT_SECONDS
    while True:
        try:
            source.replace(target)
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
        else:
            return


def remove_partial_files(directory: Path) -> None:
    """Remove what a killed run left half written. The caller holds the directory's lock."""
    for path in directory.iterdir():
        if PARTIAL_NAME_PATTERN.fullmatch(path.name):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
