"""The settings of an evaluation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from training.vlm import DEFAULT_VLM
from unislider_core.config.fields import make_field, validate_fields

type Metric = Literal["lpips", "clip", "judge", "clipiqa", "musiq"]

MUTABLE_SETTINGS = ("adapter", "methods", "judge_every")  # they select cases, so a resumed run may change them


@dataclass(frozen=True)
class EvaluationConfig:
    """Evaluation settings. The defaults are the paper's."""

    adapter: Path | None = make_field(None, "The adapter for the `adapter` methods.")
    methods: tuple[str, ...] = make_field(
        (),
        "Each is AXIS[:PLACEMENT[BUDGET]][=ADAPTER], or frames=DIRECTORY. "
        "Default: the adapter axis, or else velocity, with and without remapping.",
    )
    frames: int = make_field(11, "Number of frames per case.", 3, 101)
    distance: str = make_field(
        "auto", "Image distance for placement, CV and progress. auto is dreamsim, or dinov2 for the miniature."
    )
    megapixels: float = make_field(0.0, "Working size. 0 is 0.375, or the model's default if that is smaller.", 0, 4)
    long_side: int = make_field(
        768, "Length in pixels to which the frames' long side is resized for scoring.", 64, 4096
    )
    metrics: tuple[Metric, ...] = make_field(("lpips",), "Optional metrics, each of which loads a model.")
    judge: str = make_field(DEFAULT_VLM, "Hub id or directory of the vision-language model for the judge metric.")
    judge_every: int = make_field(1, "Run the judge on every n-th case only.", 1, 10**7)
    seed: int = make_field(0, "Seed of the noise.", 0, 2**32)

    def __post_init__(self) -> None:
        validate_fields(self)
