"""Rows of a JSONL, JSON or CSV table, with their line numbers."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from unislider_core.errors import UniSliderError

type Row = dict[str, list[str]]  # the distinct, non-empty values of each column

TABLE_SUFFIXES = {".jsonl", ".json", ".csv", ".tsv"}
MAX_TEXT_BYTES = 200_000_000
# In order of priority. In a table with one of these, `image` or `file_name` is the edited image.
CONTROL_COLUMNS = (
    "control_path",
    "input_image",
    "control_image",
    "control_image_path",
    "conditioning_image",
    "conditioning_image_file_name",
    "source_image",
    "original_image",
    "edit_image",  # DiffSynth-Studio's name for the image to be edited
)
PLAIN_IMAGE_COLUMNS = ("file_name", "image", "image_path")
IMAGE_COLUMNS = (*CONTROL_COLUMNS, *PLAIN_IMAGE_COLUMNS)
INSTRUCTION_COLUMNS = ("instruction", "edit", "prompt", "text", "caption")


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UniSliderError(f"{path} is past the limit of {MAX_TEXT_BYTES // 10**6} MB for a text file.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UniSliderError(f"{path} is not UTF-8: save it again with that encoding.")
    return text


def read_rows(path: Path, errors: list[str]) -> Iterator[tuple[int, Row]]:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise UniSliderError(f"data must be a directory, or a JSONL or CSV table, got {path}.")
    parse_rows = _parse_json_rows if path.suffix.lower().startswith(".json") else _parse_csv_rows
    return parse_rows(path, read_text(path), errors)


def get_values(row: Row, columns: Iterable[str]) -> list[str]:
    """Return the values of the first of `columns` that has any."""
    return next((row[column] for column in columns if row.get(column)), [])


def _normalize_column_name(name: str) -> str:
    """Also map a control column's variants, such as `control_path_0` and `control_paths`, to that column."""
    name = re.sub(r"[\s-]+", "_", name.strip().lower())
    base_name = re.sub(r"s?(_?\d+)?$", "", name)
    return base_name if base_name in CONTROL_COLUMNS else name


def _make_row(cells: Iterable[tuple[str, object]]) -> Row:
    row: Row = {}
    for name, cell in cells:
        column = _normalize_column_name(name)
        for item in cell if isinstance(cell, list) else [cell]:
            if column in IMAGE_COLUMNS and not isinstance(item, str | None):
                item = f"<{type(item).__name__} in {column}>"  # so that it is reported, and no other image is used
            if isinstance(item, str) and item.strip() not in ("", *row.setdefault(column, [])):
                row[column].append(item.strip())
    return row


def _parse_json_rows(path: Path, text: str, errors: list[str]) -> Iterator[tuple[int, Row]]:
    for line_number, line in enumerate([text] if text.lstrip().startswith("[") else text.split("\n"), 1):
        try:
            parsed = json.loads(line) if line.strip() else []
        except (ValueError, RecursionError) as error:
            errors.append(f"{path}, line {line_number}: not valid JSON ({error}).")
            continue
        for number, record in enumerate(parsed if isinstance(parsed, list) else [parsed], line_number):
            if isinstance(record, dict):
                yield number, _make_row(record.items())
            else:
                errors.append(f"{path}, line {number}: not a JSON object.")


def _parse_csv_rows(path: Path, text: str, errors: list[str]) -> Iterator[tuple[int, Row]]:
    lines = list(io.StringIO(text))
    try:
        header_line_number, delimiter, header = _find_header(path, lines)
        reader = csv.reader(lines[header_line_number:], delimiter=delimiter, skipinitialspace=True, strict=True)
        for cells in ([cell.strip() for cell in row] for row in reader):
            line_number = header_line_number + reader.line_num
            if any(cells[len(header) :]):
                errors.append(f'{path}, line {line_number}: too many cells; put text with "{delimiter}" in quotes.')
            elif any(cells) and list(map(_normalize_column_name, cells))[: len(header)] != header:
                yield line_number, _make_row(zip(header, cells, strict=False))
    except csv.Error as error:
        raise UniSliderError(f"{path} is not valid CSV ({error}): check its quotes.") from error


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the number, delimiter and names of the first line with an image and an instruction column."""
    for line_number, line in enumerate(lines[:20], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = list(map(_normalize_column_name, cells))
            if set(header) & set(IMAGE_COLUMNS) and set(header) & set(INSTRUCTION_COLUMNS):
                while not header[-1]:
                    header.pop()
                return line_number, delimiter, header
    raise UniSliderError(
        f"{path} has no header with one of {', '.join(IMAGE_COLUMNS)} and one of {', '.join(INSTRUCTION_COLUMNS)}."
    )
