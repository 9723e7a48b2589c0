"""`values.json`, the record from which a batch resumes."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Lock
from typing import Any

from pydantic import BaseModel, Field

from ..config.delivery import DeliverySettings
from ..config.fields import check_value
from ..config.model_registry import get_model_info
from ..export.edit_record import EditRecord, resolve_stored_file
from ..export.provenance import serialize_inputs
from ..images.formats import ImageFormat, check_format_fits
from ..storage.resume_record import check_arguments_match, make_mismatch_error
from .paths import list_non_empty_files
from .photo_editor import PhotoEditor

RECORD_FILE_NAME = "values.json"
JOURNAL_FILE_NAME = ".values.jsonl"


class PhotoEntry(BaseModel, extra="allow"):  # the other keys are a stop's measurements
    source: str
    source_digest: str  # of the photo and its mask
    mask: str | None = None
    file: str
    renders: int
    notes: list[str]


class BatchRecord(EditRecord):
    value: float
    format: str
    delivery: DeliverySettings = DeliverySettings()
    keep_private_metadata: bool | None = None  # version 2 kept it without being asked
    references_digest: str
    photos: list[PhotoEntry] = Field(default_factory=list)
    failures: dict[str, str] = Field(default_factory=dict)
    skipped: list[str] = Field(default_factory=list)

    def get_arguments(self) -> dict[str, Any]:
        """Return what, besides `identity`, a resumed run must repeat."""
        names = {"instruction", "value", "format", "keep_private_metadata", "references_digest"}
        return self.model_dump(include=names, exclude_none=True) | asdict(self.settings) | asdict(self.delivery)

    @staticmethod
    def _migrate(data: dict[str, Any]) -> dict[str, Any]:
        if data["format_version"] == 2 and isinstance(flags := data["inputs"], dict):  # only they name these two
            precision = flags.get("precision")
            data["precision"] = get_model_info(data["model"]).precision if precision == "auto" else precision
            data["num_inference_steps"] = flags.get("lightning_steps")
        return data


@dataclass(frozen=True)
class BatchOutput:
    """What is written for each photo. `edit_directory` describes the fields."""

    value: float
    image_format: ImageFormat | None
    delivery: DeliverySettings
    keep_private_metadata: bool

    def __post_init__(self) -> None:
        check_value(self.value)
        check_format_fits(self.image_format, self.delivery)


def make_batch_record(
    photo_editor: PhotoEditor, output: BatchOutput, inputs: Mapping[str, Any] | None = None
) -> BatchRecord:
    return BatchRecord(
        instruction=photo_editor.instruction,
        identity=photo_editor.identity,
        inputs=serialize_inputs(inputs),
        settings=photo_editor.settings,
        value=output.value,
        format=output.image_format or "png",
        delivery=output.delivery,
        keep_private_metadata=output.keep_private_metadata,
        references_digest=photo_editor.references_digest,
    )


def read_batch_record(directory: Path) -> BatchRecord | None:
    """Return the record of `directory` with the entries of its journal, or None if it has none."""
    if not (record := BatchRecord.read(directory, RECORD_FILE_NAME, "photos")):
        return None
    journal_path = resolve_stored_file(directory, JOURNAL_FILE_NAME)
    for line in journal_path.read_bytes().splitlines() if journal_path.exists() else []:
        with suppress(ValueError):  # a kill or a full disk can truncate a line
            record.photos.append(PhotoEntry.model_validate(json.loads(line)))
    return record


class BatchLog:
    """The finished photos of a locked output directory.

    An entry is appended to a journal before its image gets its name, so a photo is finished exactly when both
    exist. `save` merges the journal into the record; rewriting the record for each photo would take quadratic time.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = Lock()
        record = read_batch_record(directory)
        self._entries = {entry.source: entry for entry in record.photos} if record else {}
        self.record = record if self.get_finished_entries() else None  # with no result, any arguments may restart it

    def get_finished_entries(self) -> dict[str, PhotoEntry]:
        """Return the entries whose image exists, by source file name."""
        file_names = set(list_non_empty_files(self._directory))
        return {source: entry for source, entry in sorted(self._entries.items()) if entry.file in file_names}

    def start(self, record: BatchRecord) -> None:
        """Save `record`. Except for its `inputs`, it must agree with the record of any finished photo."""
        if self.record:
            if difference := self.record.identity.describe_difference(record.identity):
                raise make_mismatch_error(self._directory, "batch", difference)
            check_arguments_match(self._directory, "batch", self.record.get_arguments(), record.get_arguments())
        self.record = record
        self._entries = self.get_finished_entries()  # the name of a deleted image may go to another source
        self.save({}, [])

    def append(self, entry: PhotoEntry) -> None:
        with self._lock, (self._directory / JOURNAL_FILE_NAME).open("a", encoding="ascii") as journal:
            journal.write(f"\n{json.dumps(entry.model_dump())}")
            journal.flush()
            os.fsync(journal.fileno())
            self._entries[entry.source] = entry

    def save(self, failures: dict[str, str], skipped: list[str]) -> None:
        assert self.record
        outcome = {"photos": list(self.get_finished_entries().values()), "failures": failures, "skipped": skipped}
        self.record.model_copy(update=outcome).write(self._directory / RECORD_FILE_NAME)
        (self._directory / JOURNAL_FILE_NAME).unlink(missing_ok=True)
