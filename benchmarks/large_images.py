"""CPU time outside the networks, and peak memory, of `unislider render` on large images."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.inputs import SMALL_PHOTO_PATH, make_samples
from benchmarks.process_usage import measure_command
from benchmarks.timing import format_spread
from unislider_core.images.encoding import write_image
from unislider_core.images.source_image import SourceImage

REPOSITORY_ROOT = Path(__file__).parents[1]
MEASURE_SCRIPT = Path(__file__).with_name("measure_render.py")
RENDER_ARGUMENTS = ("Make it ripple", "--distance", "rmse")
TIMED_MEGAPIXELS = 24
MEMORY_MEGAPIXELS = (100, 160)


def run_benchmark(repeats: int, baseline: Path | None) -> Iterator[str]:
    """`baseline` is another checkout to time, such as the last release."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        yield from _time_slider(directory, baseline, repeats)
        for megapixels in MEMORY_MEGAPIXELS:
            yield from _measure_peak_memory(directory, megapixels, repeats)


def _time_slider(directory: Path, baseline: Path | None, repeats: int) -> Iterator[str]:
    """Each checkout takes its default with no adapter: `morph` here, and `velocity` before that existed."""
    image_path = directory / "timed.jpg"
    Image.fromarray(make_samples(TIMED_MEGAPIXELS)).save(image_path, quality=92)
    for checkout, axis in [(REPOSITORY_ROOT, "morph"), *([(baseline, "velocity")] if baseline else [])]:
        flags = [*RENDER_ARGUMENTS, "--model", "miniature", "--axis", axis]
        commands = [[str(SMALL_PHOTO_PATH), *flags, "--frames", "2"], *[[str(image_path), *flags]] * repeats]
        _, *seconds, gigabytes = _measure_renders(checkout, commands)
        yield (
            f"{TIMED_MEGAPIXELS} MP JPEG to 11 PNG frames on {axis}: {format_spread(seconds)} CPU-s outside the "
            f"networks, {gigabytes:.2f} GB"
        )


def _measure_peak_memory(directory: Path, megapixels: int, repeats: int) -> Iterator[str]:
    samples = make_samples(megapixels)
    height, width = samples.shape[:2]
    Image.fromarray(samples).save(directory / "photo.jpg", quality=92)
    master = torch.from_numpy(np.multiply(samples, 257, dtype=np.uint16)).permute(2, 0, 1)
    write_image(directory / "master.tif", SourceImage(master))
    del samples, master
    mask = Image.new("L", (width, height))
    mask.paste(255, (width // 8, height // 8, 7 * width // 8, 7 * height // 8))
    mask.save(directory / "mask.png", compress_level=1)
    cases: dict[str, list[object]] = {
        "8-bit JPEG": [directory / "photo.jpg", *RENDER_ARGUMENTS],
        "16-bit TIFF with a mask": [directory / "master.tif", *RENDER_ARGUMENTS, "--mask", directory / "mask.png"],
    }
    for label, arguments in cases.items():
        usage = measure_command(["unislider_core", "render", *arguments, "--value", 0.6], repeats)
        yield f"One value on a {megapixels} MP {label}: {usage}"


def _measure_renders(checkout: Path, commands: Sequence[Sequence[str]]) -> list[float]:
    """Run the `render` commands in one new process that imports `checkout`, and return their measurements."""
    process = subprocess.run(
        [sys.executable, "-P", MEASURE_SCRIPT, json.dumps(commands)],
        env=os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    return list(json.loads(process.stdout.splitlines()[-1]))
