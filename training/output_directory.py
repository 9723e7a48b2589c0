"""The output directory of a resumable command, and its run.json."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unislider_core.errors import UniSliderError
from unislider_core.storage.files import write_bytes_atomic
from unislider_core.storage.output_lock import lock_output_directory

RECORD_FILE_NAME = "run.json"
FORMAT_VERSION = 1  # also of a record that has no `format_version`


@dataclass(frozen=True)
class OutputDirectory:
    path: Path
    required_key: str  # in every record of this command, and in no other command's
    result_names: tuple[str, ...]  # until one of these exists, the run may restart with other settings

    @property
    def record_path(self) -> Path:
        return self.path / RECORD_FILE_NAME

    def read_resumable_record(self) -> dict[str, Any]:
        """Return the contents of run.json, or an empty dict if the directory holds no results to resume."""
        if not self.record_path.is_file():
            return {}
        try:
            record = json.loads(self.record_path.read_bytes())
        except ValueError as error:
            raise self.make_invalid_record_error(str(error)) from error
        if not isinstance(record, dict) or self.required_key not in record:
            raise self.make_invalid_record_error(f"it has no key {self.required_key!r}, so another command wrote it")
        if (version := record.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise UniSliderError(
                f"{self.record_path} has format version {version}, expected {FORMAT_VERSION}: update UniSlider."
            )
        return record if any((self.path / name).exists() for name in self.result_names) else {}

    @contextmanager
    def lock(self, signature: Mapping[str, Any]) -> Iterator[None]:
        """Lock the directory, which must be empty or hold a run whose record agrees with `signature`."""
        with lock_output_directory(self.path, resume_file_name=RECORD_FILE_NAME):
            record = self.read_resumable_record()
            differences = [
                "other photos or instructions" if name == "data" else f"{name} {record[name]}, got {value}"
                for name, value in signature.items()
                if record.get(name, value) != value
            ]
            if differences:
                raise UniSliderError(
                    f"Output directory {self.path} holds a run with {'; '.join(differences)}: "
                    "repeat that run's arguments to resume it, or choose a new --out."
                )
            yield

    def write_record(self, record: Mapping[str, Any]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2)
        write_bytes_atomic(self.record_path, text.encode())

    def make_invalid_record_error(self, cause: str) -> UniSliderError:
        return UniSliderError(f"Invalid run record {self.record_path} ({cause}): restore it, or choose a new --out.")
