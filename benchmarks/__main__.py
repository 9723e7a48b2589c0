"""`make bench`."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import tyro

from benchmarks import api, comfyui, commands, flops, large_images, memory, models, morph, scaling, train_step
from benchmarks.timing import HAS_CUDA, Timer

type Part = Literal["counted", "morph", "api", "nodes", "commands", "traced", "training", "scaling", "large"]


def main(
    parts: tuple[Part, ...] = ("counted", "morph", "api", "nodes", "commands"),
    select: str = "",
    repeats: int = 1,
    baseline: Path | None = None,
    pairs: Path | None = None,
    full_size: bool = HAS_CUDA,
    weights_directory: Path = Path(".cache/benchmarks"),
) -> None:
    """Time the product beside the stock loops. Each figure is a median, with its range.

    Args:
        parts: Which groups of figures to measure.
        select: A regular expression. Only comparisons whose heading and name match it are timed.
        repeats: Rounds of each comparison.
        baseline: Another checkout, such as the last release, to compare the `large` part with.
        pairs: For the `morph` part's evenness, a directory with a subdirectory for each photo and its edit.
        full_size: Time Klein 4B's shapes instead of the miniature. It is the default with a GPU, which needs 64 GB.
        weights_directory: Where the generated weights are kept.
    """
    if full_size:
        model = models.prepare_full_size_model(weights_directory.absolute() / "full-size")
        os.environ["UNISLIDER_MODELS"] = str(model.comfyui_models_directory)
    else:
        model = models.prepare_miniature_model(weights_directory.absolute() / "miniature")
    timer = Timer(repeats, select)
    benchmarks: dict[str, Callable[[], Iterator[str]]] = {
        "counted": flops.run_benchmark,
        "morph": lambda: morph.run_benchmark(pairs),
        "traced": memory.run_benchmark,
        "api": lambda: api.run_benchmark(model, timer),
        "nodes": lambda: comfyui.run_benchmark(model, timer),
        "commands": lambda: commands.run_benchmark(model, timer),
        "training": lambda: train_step.run_benchmark(model, timer),
        "scaling": lambda: scaling.run_benchmark(timer),
        "large": lambda: large_images.run_benchmark(repeats, baseline),
    }
    for part in parts:
        for line in benchmarks[part]():
            print(line, flush=True)
        models.free_memory()


tyro.cli(main)
