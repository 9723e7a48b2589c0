"""`python -m training.evaluate`."""

from pathlib import Path

import tyro

from training.evaluation.config import EvaluationConfig
from unislider_core.cli.error_handling import FLAT_FLAGS, run_command
from unislider_core.config.settings import ModelSettings
from unislider_core.storage.files import check_file_exists

OUT_OF_MEMORY_REMEDY = "use --precision fp8, a lower --megapixels or a smaller --judge, with a new --out"


def evaluate(data: Path, out: Path, model: ModelSettings, config: EvaluationConfig) -> None:
    """Score sliders with the paper's metrics. The same command resumes, and further methods can be added.

    Args:
        data: The cases, in any layout that training takes.
        out: Output directory, for results.json, results.csv and index.html.
    """
    check_file_exists(data, "--data")
    from training.evaluation.run import run_evaluation  # imports torch, which --help does not wait for

    run_evaluation(data, out, model, config)


if __name__ == "__main__":
    run_command(lambda: tyro.cli(evaluate, config=FLAT_FLAGS), on_out_of_memory=OUT_OF_MEMORY_REMEDY)
