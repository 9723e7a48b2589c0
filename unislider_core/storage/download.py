"""Resumable HTTP downloads, for weights that are not on the Hugging Face hub."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path

from ..errors import UniSliderError
from .files import replace_path

type ProgressCallback = Callable[[int, int | None], None]  # (bytes done, total bytes if known); raises to cancel

TIMEOUT_SECONDS = 10.0  # for each connect and read, so also the longest delay of a cancellation
MAX_ATTEMPTS_WITHOUT_PROGRESS = 3
CHUNK_BYTES = 2**16


def download_file(url: str, path: Path, callback: ProgressCallback) -> None:
    """Download `url` to `path`, which exists only once it is complete.

    The received bytes stay in `<path>.partial` after a failure or a cancellation, and the next call resumes there.

    Raises:
        UniSliderError: The server returned an error status, or repeated attempts added no bytes.
        OSError: The file could not be written.
    """
    import requests

    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f"{path.name}.partial")
    partial_path.touch()
    max_size = partial_path.stat().st_size
    failed_attempt_count = 0
    while True:
        try:
            _append_remaining_bytes(url, partial_path, callback)
        except requests.RequestException as error:
            size = partial_path.stat().st_size
            failed_attempt_count = 0 if size > max_size else failed_attempt_count + 1
            max_size = max(max_size, size)
            if isinstance(error, requests.HTTPError) or failed_attempt_count == MAX_ATTEMPTS_WITHOUT_PROGRESS:
                raise UniSliderError(
                    f"The download of {url} failed after {size / 1e6:.0f} MB ({type(error).__name__}: {error})."
                ) from error
        else:
            replace_path(partial_path, path)
            return


def _append_remaining_bytes(url: str, partial_path: Path, callback: ProgressCallback) -> None:
    import requests

    offset = partial_path.stat().st_size
    callback(offset, None)
    get = partial(requests.get, url, stream=True, timeout=TIMEOUT_SECONDS)
    headers = {"Accept-Encoding": "identity"}
    response = get(headers=headers | ({"Range": f"bytes={offset}-"} if offset else {}))
    if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # the file is complete, or too long
        response.close()
        response = get(headers=headers)
    with response:
        response.raise_for_status()
        content_length = response.headers.get("Content-Length")
        is_resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
        if not is_resumed and content_length == str(offset):
            return
        with partial_path.open("ab" if is_resumed else "wb") as file:
            total_bytes = None if content_length is None else file.tell() + int(content_length)
            for chunk in response.iter_content(CHUNK_BYTES):
                file.write(chunk)
                callback(file.tell(), total_bytes)
            if total_bytes is not None and file.tell() < total_bytes:  # urllib3 1.x does not check the length
                raise requests.ConnectionError(f"the server closed the connection at byte {file.tell()}")
