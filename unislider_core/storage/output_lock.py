"""Exclusive use of an output directory."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import UniSliderError
from .files import LOCK_FILE_NAME, check_directory_is_empty, remove_partial_files


@contextmanager
def lock_output_directory(directory: Path, resume_file_name: str | None = None) -> Iterator[None]:
    """Create `directory` and lock it. The operating system releases the lock if the process is killed.

    Raises:
        UniSliderError: Another run holds the lock, or `directory` holds files but none named `resume_file_name`.
    """
    if directory.is_file():
        raise UniSliderError(f"Output directory {directory} is a file: choose a new or empty directory.")
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    lock_path = directory / LOCK_FILE_NAME
    lock = FileLock(lock_path)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UniSliderError(
            f"Output directory {directory} is in use by another run: wait for it, or choose another directory."
        ) from error
    try:
        if not (resume_file_name and (directory / resume_file_name).is_file()):
            check_directory_is_empty(directory)
        remove_partial_files(directory)
        yield
    finally:
        with suppress(OSError):  # before the release, so that it is never another run's lock; Windows refuses
            lock_path.unlink()
        lock.release()
        if is_new:
            with suppress(OSError):  # raised unless the run wrote nothing
                directory.rmdir()
