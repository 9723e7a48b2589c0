"""What `slider.json` and `values.json` share. A stored record, and the directory that holds it, are untrusted."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from ..config.fields import describe_validation_error
from ..config.settings import Settings
from ..errors import UniSliderError
from ..pipeline.identity import EditorIdentity
from ..storage.files import write_json
from ..storage.resume_record import make_invalid_record_error, read_resume_record

FORMAT_VERSION = 3


class EditRecord(BaseModel, allow_inf_nan=False):
    format_version: int = FORMAT_VERSION
    instruction: str
    identity: EditorIdentity  # its fields are top-level keys of the file
    inputs: dict[str, Any]  # from `serialize_inputs`
    settings: Settings  # with every `auto` resolved

    @classmethod
    def read(cls, directory: Path, file_name: str, required_key: str) -> Self | None:
        """Return the validated record, or None if `directory` has no `file_name`."""
        path = resolve_stored_file(directory, file_name)
        if not (data := read_resume_record(path, required_key, FORMAT_VERSION)):
            return None
        try:
            data = cls._migrate(data)
            return cls.model_validate(data | {"identity": data})
        except ValidationError as error:
            raise make_invalid_record_error(path, describe_validation_error(error)) from error
        except KeyError as error:
            raise make_invalid_record_error(path, f"{error} is missing") from error
        except (UniSliderError, TypeError, ValueError) as error:
            raise make_invalid_record_error(path, str(error)) from error

    def write(self, path: Path) -> None:
        data = self.model_dump()
        write_json(path, {"format_version": self.format_version, **data.pop("identity"), **data})

    @staticmethod
    def _migrate(data: dict[str, Any]) -> dict[str, Any]:
        """Return `data` with the keys that its `format_version` lacks."""
        raise NotImplementedError


def resolve_stored_file(directory: Path, relative_path: str) -> Path:
    """Return the path of a file of a saved slider or batch. A symbolic link must not lead out of `directory`."""
    path = directory / relative_path
    if not path.resolve().is_relative_to(directory.resolve()):
        raise UniSliderError(f"{path} is a link to a file outside {directory.name}: replace it with a copy.")
    return path
