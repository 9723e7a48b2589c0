"""The settings of a training run. The defaults are the paper's."""

from dataclasses import asdict, dataclass
from typing import Literal

from unislider_core.config.fields import make_field, validate_fields
from unislider_core.config.model_registry import get_model_info
from unislider_core.config.settings import ModelSettings
from unislider_core.errors import UniSliderError

# `hours` limits one invocation. run.json stores `accumulation` times the process count, as `batch`.
UNSTORED_SETTINGS = ("hours", "accumulation")
MUTABLE_SETTINGS = ("steps", "checkpointing", "preview_every", "save_every")
DEFAULT_TARGET_MODULES = ("to_q", "to_k", "to_v", "to_out.0", "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out")


@dataclass(frozen=True)
class TrainingConfig(ModelSettings):
    """Training settings."""

    steps: int = make_field(2000, "Number of optimiser steps.", 1, 10**7)
    hours: float = make_field(0.0, "Time limit, after which the adapter is written. 0 is no limit.", 0, 10**4)
    objective: Literal["unislider", "endpoint", "slideredit"] = make_field(
        "unislider",
        "Loss. unislider: distance from the source grows linearly with strength (the paper's Eq. 4). "
        "endpoint: only strength 0 is trained, to equal the source. slideredit: SliderEdit's loss (Eq. 11).",
    )
    distance: str = make_field(
        "dreamsim", "Image distance in the loss: any name that `unislider render --distance` takes, or module:Class."
    )
    rank: int = make_field(32, "LoRA rank.", 1, 512)
    targets: tuple[str, ...] = make_field(DEFAULT_TARGET_MODULES, "Name suffixes of the linear layers that get a LoRA.")
    learning_rate: float = make_field(1e-4, "AdamW learning rate.", 0, 1e30)
    decay: bool = make_field(False, "Decay the learning rate linearly, to 0 at the last step.")
    clip: float = make_field(1.0, "Maximum gradient norm.", 0, 1e30)
    accumulation: int = make_field(1, "Pairs per optimiser step, on each process.", 1, 1024)
    megapixels: float = make_field(0.375, "Working size; images keep their aspect ratio. 0.375 is 768 x 512.", 0.003, 4)
    schedule: Literal["stock", "paper"] = make_field("stock", "Noise schedule: the model's stock one, or the paper's.")
    shared_steps: int = make_field(
        0, "Number of initial denoising steps that run without the adapter: faster, untested on Klein.", 0, 7
    )
    warm_steps: int = make_field(
        0,
        "Number of initial optimiser steps that regress on the guide, a blend of the source and edit latents, "
        "at one transformer pass each.",
        0,
        10**7,
    )
    pull: float = make_field(0.0, "Weight of the latent error to the guide, added to the unislider loss.", 0, 1e6)
    relative: bool = make_field(False, "Divide the loss by the squared edit distance, so that all edits weigh equally.")
    seed: int = make_field(0, "Seed of the noise, the order of pairs and the sampled strengths.", 0, 2**32)
    checkpointing: bool = make_field(True, "Recompute activations in the backward pass: slower, and far less memory.")
    mixed_precision: bool = make_field(True, "Compute in bf16, unless the model is in fp32. The adapter stays in fp32.")
    held_out: int = make_field(4, "Number of pairs excluded from training, for validation.", 0, 100)
    preview_every: int = make_field(250, "Steps between validations, each of which writes previews.", 1, 10**7)
    save_every: int = make_field(50, "Steps between checkpoints.", 1, 10**7)

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.precision == "fp16":
            raise UniSliderError("precision must be bf16, fp8 or fp32 for training, got fp16: its gradients underflow.")

    def get_weights_precision(self) -> str:
        return get_model_info(self.model).precision if self.precision == "auto" else self.precision

    def serialize(self) -> dict[str, str]:
        """Return the settings as run.json stores them."""
        return {name: str(value) for name, value in asdict(self).items() if name not in UNSTORED_SETTINGS}

    def get_resume_signature(self) -> dict[str, str]:
        """Return the stored settings that must not change when a run is resumed."""
        return {name: value for name, value in self.serialize().items() if name not in MUTABLE_SETTINGS}
