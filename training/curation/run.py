"""A curation run, from a directory of photos to its table."""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from random import Random
from typing import Any

from tqdm import tqdm

from training.curation.stages import CurationResult, curate_image, read_seeds
from training.data.image_files import find_training_images
from training.data.pairs import compute_digest
from training.output_directory import OutputDirectory
from training.vlm import Vlm
from unislider_core.errors import UniSliderError
from unislider_core.images.io import read_photo, to_image
from unislider_core.model_manager import get_default_model_manager
from unislider_core.storage.files import write_bytes_atomic

MAX_IMAGE_SIDE = 768


def run_curation(photos: Path, out: Path, vlm: str, pairs: int, tries: int, seed: int) -> None:
    errors: list[str] = []
    paths = sorted(find_training_images(photos, errors), key=lambda path: compute_digest(seed, path.name))
    if errors or not paths:
        raise UniSliderError(*errors or [f"There are no photos in {photos}."])
    output_directory = OutputDirectory(out, required_key="tries", result_names=("verdicts",))
    directory_digest = compute_digest(str(photos.resolve()))  # the path itself would hold the user's name
    record = {"photo_directory_digest": directory_digest, "vlm": vlm, "tries": tries, "seed": seed}
    with output_directory.lock(record):
        output_directory.write_record(record)
        model = Vlm(vlm, str(get_default_model_manager().device))
        image_count = 0
        rows: list[dict[str, str]] = []
        for path in tqdm(paths, unit="photo", disable=None):
            if len(rows) >= pairs:
                break
            name = path.relative_to(photos).as_posix()
            result = _load_or_curate(model, path, name, out / "verdicts", seed, tries)
            image_count += 1
            if result["rejected"]:
                tqdm.write(f"{name}: {result['rejected']}")
                continue
            labels = {key: result[key] for key in ("instruction", "category", "description", "seed")}
            rows.append({"file_name": _make_relative_path(out, path), **labels, "labels": f"model-labelled by {vlm}"})
        table = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        _write_table(out / "metadata.jsonl", table.encode())
    print(f"{len(rows)} model-labelled pairs from {image_count} photos are in {out}. Read them before you train.")


def _load_or_curate(model: Vlm, path: Path, name: str, result_directory: Path, seed: int, tries: int) -> dict[str, Any]:
    """Return the stored result for the image at `path`, or compute and store it if it is missing or damaged."""
    result_path = result_directory / f"{compute_digest(name, path.stat().st_size, path.stat().st_mtime_ns)}.json"
    with suppress(FileNotFoundError, ValueError):
        return json.loads(result_path.read_bytes())
    try:
        image = to_image(read_photo(path)[:3])
        image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
        result = curate_image(model, image, read_seeds(), Random(f"{seed} {name}"), tries)
    except UniSliderError as error:
        result = CurationResult(rejected=str(error))
    record = {"photo": name, **asdict(result)}
    write_bytes_atomic(result_path, json.dumps(record).encode())
    return record


def _make_relative_path(directory: Path, path: Path) -> str:
    directory = directory.resolve()
    path = path.resolve()
    return Path(os.path.relpath(path, directory) if path.anchor == directory.anchor else path).as_posix()


def _write_table(path: Path, table: bytes) -> None:
    """Write `table`, keeping a copy of a previous table that the user may have edited."""
    if path.exists() and not table.startswith(previous_table := path.read_bytes()):
        write_bytes_atomic(path.with_name(f"earlier-{compute_digest(previous_table)[:8]}.jsonl"), previous_table)
    write_bytes_atomic(path, table)
