"""An adapter: LoRA weights and training metadata."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor

FORMAT_VERSION = 1

type Verdict = Literal["good", "undertrained", "uneven"]


class LoraWeights(NamedTuple):
    """The change of one layer's weight is `up @ down`, with alpha folded in."""

    down: Tensor  # [rank, in]
    up: Tensor  # [out, rank]


@dataclass(frozen=True)
class ValidationMetrics:
    """Means over the validation pairs, at evenly spaced strengths with no remapping."""

    progress_at_zero: float
    rmse_to_diagonal: float
    reversal_rate: float
    step_cv: float | None  # under `step_distance`; None if all frames are equal
    step_distance: str  # one that training did not use
    pair_count: int
    is_held_out: bool


@dataclass(frozen=True)
class AdapterMetadata:
    """The `unislider` header of an adapter file. A LoRA without that header has these defaults."""

    format_version: int = FORMAT_VERSION
    backbone: str | None = None
    family: str | None = None
    rank: int | None = None
    alpha: float | None = None
    schedule: str = "stock"
    distance: str | None = None
    objective: str | None = None
    trained_steps: int | None = None
    megapixels: float | None = None
    shared_steps: int = 0  # initial denoising steps that run without the adapter
    mean_curve: tuple[float, ...] = ()  # median validation progress at evenly spaced strengths
    verdict: Verdict | None = None
    validation: ValidationMetrics | None = None
    baseline_validation: ValidationMetrics | None = None  # the same pairs, with no adapter


@dataclass(frozen=True, eq=False)
class Adapter:
    name: str
    layers: Mapping[str, LoraWeights]  # by diffusers' layer names, with underscores for dots
    metadata: AdapterMetadata
