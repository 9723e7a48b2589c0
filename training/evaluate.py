"""`python -m training.evaluate`."""

from pathlib import Path

import tyro

from training.evaluation.config import EvaluationConfig
from unislider_core.cli.error_handling import FLAT_FLAGS, run_command
from unislider_core.config.settings import ModelSettings
from unislider_core.errors import UniSliderError
from unislider_core.storage.files import check_file_exists

OUT_OF_MEMORY_REMEDY = "use --precision fp8, a lower --megapixels or a smaller --judge, with a new --out"


def evaluate(
    data: Path,
    out: Path,
    model: ModelSettings,
    config: EvaluationConfig,
    adapter: Path | None = None,
    methods: tuple[str, ...] = (),
    judge_every: int = 1,
) -> None:
    """Score sliders with the paper's metrics. The same command resumes, and further methods can be added.

    Args:
        data: The cases, in any layout that training takes.
        out: Output directory, for results.json, results.csv and index.html.
        adapter: The adapter for the `adapter` methods.
        methods: Each is AXIS[:PLACEMENT[BUDGET]][=ADAPTER], or frames=DIRECTORY. Default: the adapter axis,
            or else velocity, with and without remapping.
        judge_every: Run the judge on every n-th case only.
    """
    if judge_every < 1:
        raise UniSliderError(f"judge_every must be at least 1, got {judge_every}.")
    check_file_exists(data, "--data")
    from training.evaluation.run import run_evaluation  # imports torch, which --help does not wait for

    run_evaluation(data, out, model, config, adapter, methods, judge_every)


if __name__ == "__main__":
    run_command(lambda: tyro.cli(evaluate, config=FLAT_FLAGS), on_out_of_memory=OUT_OF_MEMORY_REMEDY)
