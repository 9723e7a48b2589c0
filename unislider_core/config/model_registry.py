"""The models that are known by name. No other module special-cases the miniature."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import UniSliderError
from .limits import MAX_INSTRUCTION_LENGTH

MINIATURE_DIRECTORY = Path(__file__).parents[1] / "miniature"


@dataclass(frozen=True)
class ModelInfo:
    name: str
    name_or_path: str  # a hub id, a diffusers directory or a single file
    family: str = "klein"  # the name of its module in `backbones`
    hidden_size: int = 3072
    num_blocks: int = 25
    parameter_count: int = 3_900_000_000  # of the transformer
    num_inference_steps: int = 4
    precision: str = "bf16"
    megapixels: float = 1.0
    min_megapixels: float = 0.25  # a crop is never rendered smaller
    distance: str = "dreamsim"
    lightning: tuple[str, str] | None = None  # the Lightning LoRA's hub id and file name
    adapter: Path | None = None
    instructions: tuple[str, ...] = ()  # the supported instructions; empty if any is supported
    warning: str = ""  # attached to every result
    fingerprint: str | None = None  # of the weight files; None until they are loaded, and for ComfyUI's MODEL
    patches_digest: str | None = None  # of the Lightning LoRA, or of the graph that made ComfyUI's MODEL, CLIP and VAE

    def normalize_instruction(self, instruction: str) -> str:
        """Validate `instruction`, and return it stripped, or spelled as in `self.instructions`."""
        instruction = instruction.strip()
        if not instruction:
            raise UniSliderError('The instruction is empty: describe the edit, such as "Make it night".')
        if len(instruction) > MAX_INSTRUCTION_LENGTH:
            raise UniSliderError(
                f"The instruction has {len(instruction)} characters, past the limit of {MAX_INSTRUCTION_LENGTH}."
            )
        if not self.instructions:
            return instruction
        for supported in self.instructions:
            if supported.lower().split() == instruction.rstrip(".!").lower().split():
                return supported
        raise UniSliderError(f"The {self.name} knows only these instructions: {'; '.join(self.instructions)}.")


MODELS = {
    info.name: info
    for info in [
        ModelInfo("klein-4b", "black-forest-labs/FLUX.2-klein-4B"),
        ModelInfo(
            "klein-9b",
            "black-forest-labs/FLUX.2-klein-9B",
            hidden_size=4096,
            num_blocks=32,
            parameter_count=9_100_000_000,
        ),
        ModelInfo(
            "qwen-edit",
            "Qwen/Qwen-Image-Edit-2509",
            family="qwen",
            num_blocks=60,
            parameter_count=20_400_000_000,
            lightning=(
                "lightx2v/Qwen-Image-Lightning",
                "Qwen-Image-Edit-2509/Qwen-Image-Edit-2509-Lightning-4steps-V1.0-bf16.safetensors",
            ),
        ),
        ModelInfo(
            "firered",
            "FireRedTeam/FireRed-Image-Edit-1.0",
            family="qwen",
            num_blocks=60,
            parameter_count=20_400_000_000,
            num_inference_steps=8,
            lightning=(
                "FireRedTeam/FireRed-Image-Edit-1.0-Lightning",
                "FireRed-Image-Edit-1.0-Lightning-8steps-v1.0.safetensors",
            ),
        ),
        ModelInfo(
            "miniature",
            str(MINIATURE_DIRECTORY / "model"),
            hidden_size=256,
            num_blocks=4,
            parameter_count=6_000_000,
            precision="fp32",
            megapixels=0.094,
            min_megapixels=0.012,
            distance="dinov2",
            adapter=MINIATURE_DIRECTORY / "adapter.safetensors",
            instructions=(
                "Make it black and white",
                "Make it night",
                "Add fog",
                "Make it sepia",
                "Make it ripple",
                "keep the image the same",
            ),
            warning="Made with the miniature, a tiny stand-in editor. It says nothing about Klein's images.",
        ),
    ]
}


def identify_model(family: str, hidden_size: int, name_or_path: str) -> ModelInfo:
    """Return the entry with this `family` and `hidden_size`, for weights that were not selected by name."""
    for info in MODELS.values():
        if (info.family, info.hidden_size) == (family, hidden_size) and not info.instructions:
            return replace(info, name_or_path=name_or_path, lightning=None)
    return ModelInfo(f"{family}-{hidden_size}", name_or_path, family, hidden_size)


def get_model_info(model: str) -> ModelInfo:
    """Return the entry whose name or hub id is `model`, else one with the default values. It reads no file."""
    matches = (info for info in MODELS.values() if model in (info.name, info.name_or_path))
    return next(matches, ModelInfo(model, model))
