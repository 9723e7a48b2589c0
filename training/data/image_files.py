"""The photos and caption files in a directory tree."""

import logging
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from training.output_directory import RECORD_FILE_NAME
from unislider_core.images.formats import HIDDEN_PREFIXES, list_image_files
from unislider_core.storage.files import normalize_file_name

logger = logging.getLogger(__name__)

MASK_STEM_PATTERN = re.compile(r"(?P<photo_stem>.+)[-_.](?P<marker>mask|masklabel)")
MASK_DIRECTORY_NAMES = ("mask", "masks")


def find_training_images(directory: Path, errors: list[str]) -> list[Path]:
    """Return the images under `directory`, following links, except masks and the previews of training runs."""
    subdirectories = _walk_directories(directory, set(directory.resolve().parents), errors)
    paths = sorted(path for subdirectory in subdirectories for path in list_image_files(subdirectory))
    photo_stems = {path.stem.lower() for path in paths if not _is_in_mask_directory(path, directory)}
    masks = {path for path in paths if _is_mask(path, directory, photo_stems)}
    if masks:
        logger.warning("Ignoring %d mask files, such as %s.", len(masks), min(masks))
    return [path for path in paths if path not in masks]


def find_caption_file(image_path: Path) -> Path | None:
    return find_file(image_path.with_suffix(".txt")) or find_file(image_path.with_name(f"{image_path.name}.txt"))


def find_file(path: Path) -> Path | None:
    """Find `path`, ignoring case and Unicode normalisation as Windows and macOS do."""
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        return path
    if not os.path.isdir(path.parent):  # noqa: PTH112
        return None
    return _list_directory(path.parent, path.parent.stat().st_mtime_ns).get(normalize_file_name(path.name))


def _walk_directories(directory: Path, visited: set[Path], errors: list[str]) -> Iterator[Path]:
    """Yield `directory` and its subdirectories, except those whose real path is in `visited`, which it extends."""
    is_preview_directory = directory.name == "previews" and directory.with_name(RECORD_FILE_NAME).is_file()
    if is_preview_directory or directory.resolve() in visited:
        return
    visited.add(directory.resolve())
    yield directory
    for path in sorted(directory.iterdir()):
        if path.name.startswith(HIDDEN_PREFIXES):
            continue
        if path.is_dir():
            yield from _walk_directories(path, visited, errors)
        elif not path.exists():
            errors.append(f"{path} is a link to {path.readlink()}, which does not exist.")


def _is_in_mask_directory(path: Path, root: Path) -> bool:
    return path.parent != root and path.parent.name.lower() in MASK_DIRECTORY_NAMES


def _is_mask(path: Path, root: Path, photo_stems: set[str]) -> bool:
    """Detect `X-masklabel`; and `X_mask` or `masks/X` if a photo X exists and `path` has no caption of its own."""
    match = MASK_STEM_PATTERN.fullmatch(path.stem.lower())
    if match and match["marker"] == "masklabel":
        return True
    if match:
        has_photo = match["photo_stem"] in photo_stems
    else:
        has_photo = _is_in_mask_directory(path, root) and path.stem.lower() in photo_stems
    return has_photo and not find_caption_file(path)


@cache
def _list_directory(directory: Path, mtime_ns: int) -> dict[str, Path]:
    return {normalize_file_name(path.name): path for path in directory.iterdir()}
