"""The options for loading a model and for rendering. Each field defines a flag, a node input and their help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..errors import UniSliderError
from .fields import make_field, validate_fields
from .limits import MAX_FRAMES


@dataclass(frozen=True)
class ModelSettings:
    """Which model `load_editor` loads, and how. Each field's `help` metadata describes it.

    Raises:
        UniSliderError: A field has an invalid type or value.
    """

    model: str = make_field(
        "klein-4b",
        "klein-4b, klein-9b, qwen-edit, firered, miniature, a Hugging Face repository id, a diffusers directory, "
        "or a single-file Klein checkpoint.",
    )
    precision: Literal["auto", "bf16", "fp16", "fp32", "fp8"] = make_field(
        "auto", "Data type of the weights. auto is bf16 for the real models; fp8 halves the transformer's memory."
    )
    text_encoder: Path | None = make_field(
        None, "Text encoder file for a single-file checkpoint. Default: found in ComfyUI's model directories."
    )
    vae: Path | None = make_field(
        None, "VAE file for a single-file checkpoint. Default: found in ComfyUI's model directories."
    )
    lightning: Path | None = make_field(None, "For Qwen models: a Lightning LoRA file to use instead of the default.")
    lightning_steps: int | None = make_field(
        None,
        "For Qwen models: the step count that the Lightning LoRA was distilled for. "
        "Default: the count in its file name.",
        2,
        16,
    )

    def __post_init__(self) -> None:
        validate_fields(self)


@dataclass(frozen=True)
class Settings:
    """How a slider or a single edit is rendered. Each field's `help` metadata describes it.

    Raises:
        UniSliderError: A field has an invalid type or value, or `spacing` does not suit `placement`.
    """

    frames: int = make_field(11, "Number of slider stops, including the source image and the full edit.", 2, MAX_FRAMES)
    seed: int = make_field(0, "Noise seed. Another seed gives another variation of the edit.", 0, 2**64 - 1)
    spacing: Literal["auto", "progress", "steps"] = make_field(
        "auto",
        "What is made even. steps: the change between neighbouring stops. progress: the growth of the distance from "
        "the source image. auto is steps with the aimed placement, else progress.",
    )
    placement: Literal["aimed", "bisect", "dense", "uniform"] = make_field(
        "aimed",
        "How each stop's strength is found. aimed: predict it from the renders so far. bisect: keep halving the "
        "largest interval. dense: choose among many evenly spaced strengths. uniform: strength equals value.",
    )
    budget: int = make_field(
        0, "Maximum number of renders. More renders give more even stops. 0 derives it from frames.", 0, 1000
    )
    distance: str = make_field(
        "auto",
        "Image distance that measures visible change. auto is DINOv2 on a morph, else the one that the adapter was "
        "trained with, else DreamSim; each with the CIELAB colour difference. Others: dreamsim+cielab, "
        "dinov2+cielab, cielab, dreamsim, dinov2, lpips, rmse, and outside ComfyUI clip, histogram or module:Class.",
    )
    megapixels: float = make_field(
        0.0,
        "Resolution at which the model renders; the result keeps the source's size. "
        "0 is the adapter's training resolution, else 1.",
        0,
        4,
    )
    schedule: Literal["auto", "stock", "paper"] = make_field(
        "auto",
        "Noise schedule. stock: the model's own sigmas. paper: the UniSlider paper's, with a less noisy last step. "
        "auto is the one that the adapter was trained with, else stock.",
    )
    detail: bool = make_field(True, "Restore the source's full-resolution detail wherever the edit kept the structure.")
    feather: int = make_field(6, "Width of the inward fade at a mask's edge, in pixels at the working size.", 0, 256)
    crop_to_mask: bool = make_field(
        True, "Render only each masked region and its surroundings, which is faster and sharper."
    )
    align: bool = make_field(False, "Correct a small shift or zoom that the model applies to the whole image.")
    match_colour: bool = make_field(
        False, "Correct a slight tint that the model applies to the whole image. Leave it off for colour edits."
    )
    auto_mask: bool = make_field(
        True,
        "Without a mask, confine a local edit to the region that it changes, and keep the source's pixels elsewhere. "
        "Global edits are not affected.",
    )

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.spacing == "steps" and self.placement != "aimed":
            raise UniSliderError(
                f"spacing 'steps' needs the aimed placement, got placement {self.placement!r}. Set spacing to auto."
            )

    @property
    def resolved_spacing(self) -> Literal["progress", "steps"]:
        if self.spacing != "auto":
            return self.spacing
        return "steps" if self.placement == "aimed" else "progress"
