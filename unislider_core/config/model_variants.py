"""What a file name or hub id states about a model. These variants have the same tensor names and shapes."""

import re
from pathlib import PureWindowsPath

from ..errors import UniSliderError
from .model_registry import MODELS


def is_klein_base(name: str) -> bool:
    """Return whether `name` denotes a Klein model that is not distilled, such as flux-2-klein-base-4b."""
    return re.search(r"klein[-_. ]?([49]b[-_. ]?)?base(?![a-z])", _get_file_name(name)) is not None


def is_klein_kv(name: str) -> bool:
    """Return whether `name` denotes Klein 9B-KV, which expects its reference tokens at timestep 0."""
    return re.search(r"klein.*[-_. b]kv(?![a-z])", _get_file_name(name)) is not None


def is_qwen_edit_2511(name: str) -> bool:
    """Return whether `name` denotes Qwen-Image-Edit 2511, which expects its reference tokens at timestep 0."""
    return re.search(r"(?<!\d)2511(?!\d)", _get_file_name(name)) is not None


def is_stock_qwen_edit(name: str) -> bool:
    """Return whether `name` is an official Qwen-Image-Edit file or a quantisation of one. These are not distilled."""
    pattern = r"qwen.image.edit(.(25\d\d|bf16|fp8(mixed)?|e4m3fn|q\d\w{0,4}))*\.(safetensors|gguf)"
    return re.fullmatch(pattern, _get_file_name(name)) is not None


def parse_step_count(name: str) -> int | None:
    """Return the step count in the name of a Lightning LoRA, such as Lightning-8steps-V1.0, or None."""
    match = re.search(r"(?<!\d)([2-9]|1[0-6])[-_ ]?steps?(?![a-z])", _get_file_name(name))
    return int(match[1]) if match else None


def make_base_model_error(name: str) -> UniSliderError:
    return UniSliderError(f"{name} is a Klein base model, which cannot edit in four steps: use the distilled one.")


def make_kv_model_error(name: str) -> UniSliderError:
    return UniSliderError(
        f"{name} is Klein 9B-KV, which needs its references at timestep 0 and runs only through the node "
        "Backbone from Models: use that node, or klein-9b."
    )


def make_unsupported_model_error(name: str, architecture: str) -> UniSliderError:
    """`architecture` is a class name of diffusers or ComfyUI, or a model's name."""
    if architecture.startswith("Flux3"):
        architecture = "FLUX 3 (FLUX 3 Image Klein is a different model from FLUX.2-Klein)"
    return UniSliderError(f"{name} is {architecture}, which is not supported: UniSlider runs {', '.join(MODELS)}.")


def _get_file_name(name: str) -> str:
    return PureWindowsPath(name).name.lower()  # it splits at both kinds of separator
