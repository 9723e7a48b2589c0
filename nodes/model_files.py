"""The names of the files behind a MODEL input. They identify the variants that its tensors do not."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from comfy_execution.graph_utils import is_link

MODEL_FILE_SUFFIXES = (".safetensors", ".sft", ".gguf")


@dataclass(frozen=True)
class ModelFileNames:
    transformer: str  # empty if no loader names it
    loras: tuple[str, ...]


def find_model_file_names(model: Any, prompt: dict[str, Any], node_id: str) -> ModelFileNames:
    """Follow the `model` links upstream from the node `node_id` in the API-format graph `prompt`."""
    loras: list[str] = []
    link = prompt.get(node_id, {}).get("inputs", {}).get("model")
    while is_link(link) and link[0] in prompt:
        node_inputs = prompt[link[0]]["inputs"]
        names = [value for value in node_inputs.values() if str(value).endswith(MODEL_FILE_SUFFIXES)]
        link = node_inputs.get("model")
        if is_link(link):
            loras += names
        elif names:
            return ModelFileNames(names[0], tuple(loras))
    # A switch node or a linked file name ends the search. The stock loaders also record their arguments.
    loader_call = getattr(model, "cached_patcher_init", None)
    return ModelFileNames(Path(str(loader_call[1][0])).name if loader_call and loader_call[1] else "", tuple(loras))
