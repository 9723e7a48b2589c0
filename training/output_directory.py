"""The output directory of a resumable command, and its run.json."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unislider_core.storage.files import write_json
from unislider_core.storage.output_lock import lock_output_directory
from unislider_core.storage.resume_record import check_arguments_match, read_resume_record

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
        record = read_resume_record(self.record_path, self.required_key, FORMAT_VERSION)
        return record if any((self.path / name).exists() for name in self.result_names) else {}

    @contextmanager
    def lock(self, signature: Mapping[str, Any]) -> Iterator[None]:
        """Lock the directory, which must be empty or hold a run whose record agrees with `signature`."""
        with lock_output_directory(self.path, resume_file_name=RECORD_FILE_NAME):
            check_arguments_match(self.path, "run", self.read_resumable_record(), signature)
            yield

    def write_record(self, record: Mapping[str, Any]) -> None:
        write_json(self.record_path, {"format_version": FORMAT_VERSION, **record})
