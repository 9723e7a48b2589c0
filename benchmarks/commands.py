"""The commands beside a plain diffusers script. Each is a new process, so start-up and loading count."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.inputs import INSTRUCTION
from benchmarks.models import BenchmarkModel
from benchmarks.timing import Comparison, Operation, Timer


def run_benchmark(model: BenchmarkModel, timer: Timer) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        for label, photo_path in inputs.write_photos(Path(name), model.working_size, model.photo_contrast).items():
            comparisons = inputs.select_comparisons(_make_comparisons(model, photo_path), photo_path)
            yield from timer.compare(f"{model.name}, the commands {label}:", comparisons)


def _make_comparisons(model: BenchmarkModel, photo_path: Path) -> dict[str, Comparison]:
    def run_module(output_name: str, *arguments: object) -> Path:
        output_path = Path(tempfile.mkdtemp(dir=photo_path.parent), output_name)
        command = [sys.executable, "-m", *arguments, "--out", output_path]
        process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{process.stderr}")
        return output_path

    def run_command(output_name: str, *arguments: object) -> Path:
        return run_module(output_name, "unislider_core", *arguments, "--model", model.config.model)

    def make_baseline(output_name: str, image_count: int) -> Operation:
        arguments = ["--model-directory", model.directory, "--dtype", model.dtype, "--photo", photo_path]
        arguments += ["--instruction", INSTRUCTION, "--working-size", *model.working_size, "--image-count", image_count]
        return Operation(lambda: run_module(output_name, "benchmarks.stock_loop", *arguments))

    render = ("render", photo_path, INSTRUCTION, "--axis", "morph")
    slider_directories: list[Path] = []

    def save_slider() -> None:
        slider_directories.append(run_command("slider", *render))

    def get_slider_directory() -> Path:
        if not slider_directories:
            save_slider()
        return slider_directories[0]

    single_edit = make_baseline("images", 1)
    return {
        "slider, saved": Comparison(Operation(save_slider), make_baseline("images", inputs.FRAME_COUNT)),
        "one value": Comparison(Operation(lambda: run_command("edit.png", *render, "--value", 0.6)), single_edit),
        "pick": Comparison(
            Operation(
                lambda: run_command("pick.png", "pick", get_slider_directory(), "--value", 0.65), get_slider_directory
            ),
            single_edit,
        ),
        "animation": Comparison(
            Operation(lambda: run_command("video.mp4", "animate", get_slider_directory()), get_slider_directory),
            make_baseline("video.mp4", inputs.ANIMATION_FRAME_COUNT),
        ),
    }
