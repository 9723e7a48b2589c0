"""Reading and writing safetensors files. No file of a user is ever unpickled."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..errors import UniSliderError
from .files import write_bytes_atomic


@contextmanager
def open_tensors(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise UniSliderError(f"File {path} does not exist.")
    try:
        with safe_open(path, "pt") as file:
            yield file
    except SafetensorError as error:
        raise UniSliderError(f"Cannot read {path}: it is truncated, or not a safetensors file ({error}).") from error


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the header's metadata. The tensors are copies, so the file may be replaced later."""
    with open_tensors(path) as file:
        return {key: file.get_tensor(key).clone() for key in file.keys()}, file.metadata() or {}  # noqa: SIM118


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    write_bytes_atomic(path, save({key: value.detach().cpu().contiguous() for key, value in tensors.items()}, metadata))
