"""Pairs of an image and an instruction, from a directory or a table. All errors are collected and raised together."""

import hashlib
import logging
import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

from training.data import tables
from training.data.image_files import find_caption_file, find_file, find_training_images
from training.data.tables import TABLE_SUFFIXES, get_values, read_rows, read_text
from unislider_core.config.model_registry import ModelInfo
from unislider_core.errors import UniSliderError
from unislider_core.images.decoding import read_image
from unislider_core.images.geometry import Size, get_image_size

logger = logging.getLogger(__name__)

STARTER_INSTRUCTIONS_PATH = Path(__file__).with_name("starters.txt")
STARTER_INSTRUCTIONS_PER_IMAGE = 3


@dataclass(frozen=True)
class Pair:
    image_path: Path
    instruction: str
    row: dict[str, str] = field(default_factory=dict, compare=False)  # the first value in each of a table's columns
    digest: str = ""  # of the image file's bytes
    size: Size = (0, 0)

    @property
    def key(self) -> str:
        return compute_digest(self.digest, self.instruction)


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def read_pairs(
    data: Path, model: ModelInfo, use_starter_instructions: bool = False, instructions: Sequence[str] = ()
) -> list[Pair]:
    """Read and validate the pairs in `data`. Any `instructions` replace the caption files of a directory."""
    errors: list[str] = []
    table_path = _find_table(data) if data.is_dir() else data
    if instructions and table_path:
        raise UniSliderError(f"--instruction needs a directory of photos as --data, got the table {table_path}.")
    if table_path:
        raw_pairs = _read_table_pairs(table_path, errors)
    elif instructions:
        raw_pairs = _pair_with_instructions(data, [model.normalize_instruction(text) for text in instructions], errors)
    else:
        raw_pairs = _read_directory_pairs(data, model, use_starter_instructions, errors)
    pairs = _validate_images(list(_normalize_instructions(raw_pairs, model, errors)), errors)
    if errors:
        raise UniSliderError(*errors)
    if not pairs:
        raise UniSliderError(f"{data} holds no photos with instructions.")
    return list(dict.fromkeys(pairs))


def _find_table(directory: Path) -> Path | None:
    """Return the table to read, if it is named `metadata` or no image has a caption file."""
    paths = [path for path in sorted(directory.iterdir()) if not path.name.startswith((".", "~$"))]
    table_paths = [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES]
    candidates = [path for path in table_paths if path.stem.lower() == "metadata"]
    if not candidates:
        candidates = [path for path in table_paths if path.suffix.lower() in (".jsonl", ".csv")]
        if candidates and any(map(find_caption_file, find_training_images(directory, errors=[]))):
            return None
    if len(candidates) > 1:
        raise UniSliderError(
            f"{directory} holds both {candidates[0].name} and {candidates[1].name}: give one of them as --data."
        )
    return candidates[0] if candidates else None


def _read_table_pairs(table_path: Path, errors: list[str]) -> Iterator[Pair]:
    has_edited_images = any(
        get_values(row, tables.CONTROL_COLUMNS) and get_values(row, tables.PLAIN_IMAGE_COLUMNS)
        for _, row in read_rows(table_path, errors=[])
    )
    for line_number, row in read_rows(table_path, errors):
        location = f"{table_path}, line {line_number}"
        instructions = get_values(row, tables.INSTRUCTION_COLUMNS)
        try:
            image_path = _find_source_image(row, table_path.parent, has_edited_images)
        except UniSliderError as error:
            errors.append(f"{location}: {error}")
        else:
            cells = {column: values[0] if values else "" for column, values in row.items()}
            yield from (Pair(image_path, instruction, cells) for instruction in instructions)
        if not instructions:
            errors.append(f"{location}: there is no instruction (in {', '.join(tables.INSTRUCTION_COLUMNS)}).")


def _find_source_image(row: tables.Row, directory: Path, has_edited_images: bool) -> Path:
    """`has_edited_images` says that other rows name both a control image and the edited image."""
    if has_edited_images and not get_values(row, tables.CONTROL_COLUMNS):
        raise UniSliderError("no control image is named, and other rows show that the remaining image is the edit.")
    if not (names := get_values(row, tables.IMAGE_COLUMNS)):
        raise UniSliderError(f"no photo is named (in {', '.join(tables.IMAGE_COLUMNS)}).")
    if len(names) > 1:
        raise UniSliderError(f"expected one source image, got {', '.join(names)}: keep only the photo to be edited.")
    if not (path := find_file(directory / names[0].replace("\\", "/"))):
        raise UniSliderError(f"there is no file {names[0]}.")
    return path


def _pair_with_instructions(directory: Path, instructions: Sequence[str], errors: list[str]) -> Iterator[Pair]:
    image_paths = find_training_images(directory, errors)
    if caption_count := sum(bool(find_caption_file(path)) for path in image_paths):
        logger.warning("--instruction replaces the instructions in %d .txt files.", caption_count)
    return (Pair(path, instruction) for path in image_paths for instruction in instructions)


def _read_directory_pairs(
    directory: Path, model: ModelInfo, use_starter_instructions: bool, errors: list[str]
) -> Iterator[Pair]:
    caption_paths = {path: find_caption_file(path) for path in find_training_images(directory, errors)}
    if caption_paths and not use_starter_instructions and not any(caption_paths.values()):
        raise UniSliderError(
            f"The photos in {directory} have no instructions: give one with --instruction TEXT, add "
            "--starter-instructions for general ones, or generate them with `python -m training.curate`."
        )
    starters = model.instructions[:-1] or read_text(STARTER_INSTRUCTIONS_PATH).splitlines()  # the last is neutral
    for image_path, caption_path in caption_paths.items():
        try:
            lines = [line for line in read_text(caption_path).splitlines() if line.strip()] if caption_path else []
        except UniSliderError as error:
            errors.append(str(error))
            continue
        if not lines and use_starter_instructions:
            lines = Random(image_path.name).sample(starters, STARTER_INSTRUCTIONS_PER_IMAGE)
        if not lines:
            errors.append(f"{image_path} has no instruction: write one in {image_path.stem}.txt.")
        yield from (Pair(image_path, line) for line in lines)


def _normalize_instructions(pairs: Iterator[Pair], model: ModelInfo, errors: list[str]) -> Iterator[Pair]:
    for pair in pairs:
        text = unicodedata.normalize("NFC", " ".join(pair.instruction.split()))
        try:
            yield replace(pair, instruction=model.normalize_instruction(text))
        except UniSliderError as error:
            errors.append(f"{pair.image_path}: {error}")


def _validate_images(pairs: list[Pair], errors: list[str]) -> list[Pair]:
    """Decode every image now, so that a truncated file fails before training starts, and add its digest and size."""

    def inspect_image(path: Path) -> tuple[str, Size] | None:
        try:
            size = get_image_size(read_image(path).samples)
        except UniSliderError as error:
            errors.append(str(error))
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest(), size

    image_paths = list(dict.fromkeys(pair.image_path for pair in pairs))
    with ThreadPoolExecutor(4) as pool:
        properties = dict(zip(image_paths, pool.map(inspect_image, image_paths), strict=True))
    return [replace(pair, digest=item[0], size=item[1]) for pair in pairs if (item := properties[pair.image_path])]
