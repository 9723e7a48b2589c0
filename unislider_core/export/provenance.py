"""What a saved result records about how it was made. No record holds a directory, which may name the user."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from ..pipeline.identity import DIGEST_LENGTH
from ..pipeline.slider import Stop

HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/[\w.-]+")
# The directories of an absolute POSIX, Windows or home-relative path that starts a word.
ABSOLUTE_DIRECTORY_PATTERN = re.compile(r"""(?<![^\s'"(=])(?:[A-Za-z]:|~)?[\\/]+(?:[^\s\\/][^\\/'"\n:]*[\\/]+)+""")


def serialize_inputs(inputs: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: _remove_directory(value, name == "model") for name, value in (inputs or {}).items()}


def serialize_stop(stop: Stop) -> dict[str, Any]:
    return {name: getattr(stop, name) for name in ("value", "strength", "progress", "step", "blended")}


def compute_file_digest(paths: Iterable[Path], length: int | None = DIGEST_LENGTH) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:length]


def remove_directories(message: str, directories: Iterable[Path]) -> str:
    """Reduce each path in `message` that is absolute, or starts with one of `directories`, to its file name."""
    for directory in directories:
        if directory.name:
            message = re.sub(rf"""(?<![^\s'"(=]){re.escape(f"{directory}{os.sep}")}""", "", message)
    return ABSOLUTE_DIRECTORY_PATTERN.sub("", message)


def _remove_directory(value: Any, may_be_hub_id: bool = False) -> Any:
    """Reduce a file's path to its name, and a directory's to None."""
    if isinstance(value, list | tuple):
        return [_remove_directory(item) for item in value]
    if not isinstance(value, Path) and not (isinstance(value, str) and re.search(r"[\\/]", value)):
        return value
    if may_be_hub_id and HUB_ID_PATTERN.fullmatch(str(value)) and not Path(value).exists():
        return value
    return None if Path(value).is_dir() else PureWindowsPath(value).name  # it splits at both separators
