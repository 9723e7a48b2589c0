"""Rows of a JSONL, JSON or CSV table, with their line numbers."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from training.data.columns import IMAGE_COLUMNS, INSTRUCTION_COLUMNS, Row, is_image_column
from unislider_core.errors import UniSliderError

TABLE_SUFFIXES = {".jsonl", ".json", ".csv", ".tsv"}
MAX_TEXT_BYTES = 200_000_000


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
    text = read_text(path)
    return (
        _read_json_rows(path, text, errors)
        if path.suffix.lower().startswith(".json")
        else _read_csv_rows(path, text, errors)
    )


def _normalize_column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _read_json_rows(path: Path, text: str, errors: list[str]) -> Iterator[tuple[int, Row]]:
    for line_number, line in enumerate([text] if text.lstrip().startswith("[") else text.split("\n"), 1):
        try:
            parsed = json.loads(line) if line.strip() else []
        except (ValueError, RecursionError) as error:
            errors.append(f"{path}, line {line_number}: not valid JSON ({error}).")
            continue
        for offset, record in enumerate(parsed if isinstance(parsed, list) else [parsed]):
            if isinstance(record, dict):
                yield line_number + offset, dict(_flatten_record(record))
            else:
                errors.append(f"{path}, line {line_number + offset}: not a JSON object.")


def _flatten_record(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the string cells, with a list's items as `column[index]`."""
    for key, value in record.items():
        column = _normalize_column_name(key)
        items = (
            {f"{column}[{index}]": item for index, item in enumerate(value)}
            if isinstance(value, list)
            else {column: value}
        )
        for name, item in items.items():
            if isinstance(item, str):
                yield name, item.strip()
            elif item is not None and is_image_column(column):  # so that it is reported, and no other image is used
                yield name, f"<{type(item).__name__} in {column}>"


def _read_csv_rows(path: Path, text: str, errors: list[str]) -> Iterator[tuple[int, Row]]:
    try:
        header_line_number, delimiter, header = _find_header(path, text)
        reader = csv.reader(
            list(io.StringIO(text))[header_line_number:], delimiter=delimiter, skipinitialspace=True, strict=True
        )
        for cells in ([cell.strip() for cell in row] for row in reader):
            line_number = header_line_number + reader.line_num
            if any(cells[len(header) :]):
                errors.append(f'{path}, line {line_number}: too many cells; put text with "{delimiter}" in quotes.')
            elif any(cells) and list(map(_normalize_column_name, cells))[: len(header)] != header:
                yield line_number, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise UniSliderError(f"{path} is not valid CSV ({error}): check its quotes.") from error


def _find_header(path: Path, text: str) -> tuple[int, str, list[str]]:
    """Return the number, delimiter and names of the first line with an image and an instruction column."""
    for line_number, line in enumerate(text.split("\n", 20)[:20], 1):
        for delimiter in ",;\t|":
            header = [
                _normalize_column_name(cell)
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if any(map(is_image_column, header)) and set(header) & set(INSTRUCTION_COLUMNS):
                while not header[-1]:
                    header.pop()
                return line_number, delimiter, header
    raise UniSliderError(
        f"{path} has no header with one of {', '.join(IMAGE_COLUMNS)} and one of {', '.join(INSTRUCTION_COLUMNS)}."
    )
