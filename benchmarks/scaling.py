"""The commands, each in a process of its own, on an input and on ten times that input."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks.inputs import INSTRUCTION, PHOTOS_DIRECTORY, SMALL_PHOTO_PATH
from benchmarks.process_usage import measure_command
from benchmarks.timing import Timer
from tests.support.small_models import SMALL_VLM

SMALL_MODEL_FLAGS = ("--megapixels", "0.012", "--distance", "rmse")  # so that the networks do not hide our own growth


def run_benchmark(timer: Timer) -> Iterator[str]:
    scaled_commands: dict[str, tuple[Callable[..., list[object]], int]] = {
        "frames of a slider": (_prepare_frames, 10),
        "pixels of a photo": (_prepare_pixels, 2_400_000),
        "pixels of a masked photo": (_prepare_masked, 2_400_000),
        "photos at one value": (_prepare_images, 5),
        "pairs, up to the first step": (_prepare_pairs, 1000),
        "cases to evaluate": (_prepare_evaluation, 1),
        "photos to curate": (_prepare_curation, 1),
    }
    commands: dict[str, Callable[[Path], list[object]]] = {
        "--help": lambda _: ["unislider_core", "render", "--help"],
        "the smallest slider": partial(_prepare_frames, count=2),
        "20 training steps on nine pairs": _prepare_short_run,
    }
    for label, (prepare_command, size) in scaled_commands.items():
        commands |= {f"{count:,} {label}": partial(prepare_command, count=count) for count in (size, 10 * size)}
    yield "The commands on the miniature, start-up included."
    for label in filter(timer.is_selected, commands):
        with tempfile.TemporaryDirectory() as name:
            yield f"  {label}: {measure_command(commands[label](Path(name)), timer.repeats)}"


def _prepare_frames(_: Path, count: int) -> list[object]:
    return ["unislider_core", "render", SMALL_PHOTO_PATH, INSTRUCTION, "--frames", count, *SMALL_MODEL_FLAGS]


def _prepare_pixels(directory: Path, count: int) -> list[object]:
    height = round((count / 1.5) ** 0.5)
    Image.open(SMALL_PHOTO_PATH).resize((height * 3 // 2, height)).save(directory / "photo.jpg")
    return ["unislider_core", "render", directory / "photo.jpg", INSTRUCTION]


def _prepare_masked(directory: Path, count: int) -> list[object]:
    """Nearly all of the image is masked, which takes the most memory."""
    command = _prepare_pixels(directory, count)
    mask = Image.new("L", Image.open(directory / "photo.jpg").size)
    mask.paste(255, (100, 100, *mask.size))
    mask.save(directory / "mask.png")
    return [*command, "--mask", directory / "mask.png"]


def _prepare_images(directory: Path, count: int) -> list[object]:
    _write_images(directory / "photos", count)
    return ["unislider_core", "render", directory / "photos", INSTRUCTION, "--value", 0.6, *SMALL_MODEL_FLAGS]


def _prepare_pairs(directory: Path, count: int) -> list[object]:
    _write_images(directory / "photos", count)
    return ["training.train", "--data", directory / "photos", "--hours", 1e-6, *SMALL_MODEL_FLAGS]


def _prepare_evaluation(directory: Path, count: int) -> list[object]:
    _write_images(directory / "photos", count)
    return ["training.evaluate", "--data", directory / "photos", "--long-side", 128, *SMALL_MODEL_FLAGS]


def _prepare_curation(directory: Path, count: int) -> list[object]:
    _write_images(directory / "photos", count)
    return ["training.curate", directory / "photos", "--vlm", SMALL_VLM, "--tries", 1]


def _prepare_short_run(directory: Path) -> list[object]:
    for path in sorted(PHOTOS_DIRECTORY.glob("*.jpg"))[:9]:
        shutil.copy(path, directory)
    return ["training.train", "--data", directory, "--instruction", INSTRUCTION, "--steps", 20]


def _write_images(directory: Path, count: int) -> None:
    directory.mkdir()
    image = Image.open(SMALL_PHOTO_PATH).convert("RGB")
    for index in range(count):
        image.crop((index % 100, index // 100, *image.size)).save(directory / f"{index}.jpg")
        (directory / f"{index}.txt").write_text(INSTRUCTION)
