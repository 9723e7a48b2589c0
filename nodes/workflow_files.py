"""Files that a workflow names under one of ComfyUI's directories."""

from pathlib import Path, PureWindowsPath

from ..unislider_core.errors import UniSliderError


def resolve_subpath(root: str, relative_path: str, parameter: str) -> Path:
    """Return `relative_path` under `root`. A shared workflow must not reach any other part of the disk."""
    path = PureWindowsPath(relative_path.strip())  # it accepts both separators, and knows every kind of root
    if path.anchor or any(not part.strip(". ") for part in path.parts):
        raise UniSliderError(
            f"{parameter} must be a path inside ComfyUI's {Path(root).name} directory, got {relative_path!r}."
        )
    return Path(root, *path.parts)


def get_file_version(path: str | Path | None) -> str | None:
    """Return a string that changes when the file at `path` is replaced, or None if there is no such file."""
    if not path or not Path(path).is_file():
        return None
    status = Path(path).stat()
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size}"
