"""Files from the Hugging Face hub. A complete copy on disk is used without a network request."""

import json
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ..errors import UniSliderError
from .files import write_bytes_atomic

MAX_TIMEOUT_SECONDS = 86_400  # the hub's HTTP library overflows on a timeout past 2**31 milliseconds
LISTING_TIMEOUT_SECONDS = 20
MIN_BYTES_FOR_LOADING_BAR = 1_000_000_000


def download_snapshot(repository: str, patterns: list[str], models_directory: Path) -> Path:
    """Return the directory with the files of `repository` that match `patterns`, downloading the missing ones.

    The first pattern is a file name. If the user's hub cache has that file, the others go there too; otherwise
    they go under `models_directory`.
    """
    from huggingface_hub import constants, model_info, snapshot_download

    # The client does not record which files a repository has, so it cannot tell offline that a snapshot is complete.
    listing_path = models_directory / "hub" / f"{repository.replace('/', '--')}.files.json"
    file_names = _read_listing(listing_path)
    snapshot = find_cached_snapshot(repository, patterns[0], models_directory)
    if snapshot and file_names and _is_complete(snapshot, file_names, patterns):
        return snapshot
    # The client lets the environment's timeouts override its arguments, so they are limited where it reads them.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)
    try:
        siblings = model_info(repository, timeout=LISTING_TIMEOUT_SECONDS).siblings
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        if snapshot and not file_names:  # another program downloaded it, and the loader reports a missing file
            return snapshot
        raise _make_download_error(repository, error) from error
    file_names = [sibling.rfilename for sibling in siblings or []]
    with suppress(OSError):  # a read-only models_directory only costs one request for each run
        write_bytes_atomic(listing_path, json.dumps(file_names).encode())
    if snapshot and _is_complete(snapshot, file_names, patterns):
        return snapshot
    cache_directory = snapshot.parents[2] if snapshot else models_directory / "hub"
    try:
        return Path(snapshot_download(repository, allow_patterns=patterns, cache_dir=cache_directory))
    except Exception as error:
        raise _make_download_error(repository, error) from error


def find_cached_snapshot(repository: str, file_name: str, models_directory: Path) -> Path | None:
    """Return the snapshot directory that has `file_name`, in the user's hub cache or under `models_directory`."""
    from huggingface_hub import try_to_load_from_cache

    for cache_directory in (None, models_directory / "hub"):
        path = try_to_load_from_cache(repository, file_name, cache_dir=cache_directory)
        if isinstance(path, str):
            return Path(path).parents[file_name.count("/")]
    return None


def load_pretrained(model_class: Any, directory: Path, **kwargs: Any) -> Any:
    """Call transformers' `model_class.from_pretrained`, without a progress bar if the weights load at once."""
    from transformers.utils import logging

    is_small = sum(path.stat().st_size for path in directory.glob("*") if path.is_file()) < MIN_BYTES_FOR_LOADING_BAR
    if not (is_small and logging.is_progress_bar_enabled()):
        return model_class.from_pretrained(directory, **kwargs)
    logging.disable_progress_bar()
    try:
        return model_class.from_pretrained(directory, **kwargs)
    finally:
        logging.enable_progress_bar()


def _read_listing(path: Path) -> list[str] | None:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def _is_complete(snapshot: Path, file_names: list[str], patterns: list[str]) -> bool:
    expected = (name for name in file_names if any(fnmatch(name, pattern) for pattern in patterns))
    return all((snapshot / name).is_file() for name in expected)


def _make_download_error(repository: str, error: Exception) -> UniSliderError:
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return UniSliderError(f"{repository} is not on disk and could not be downloaded. {cause}")
