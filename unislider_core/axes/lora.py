"""An axis driven by any LoRA: the prompt asks for no change, and the LoRA's scale makes the edit."""

from dataclasses import dataclass
from typing import Self

from ..adapters.adapter import Adapter, AdapterMetadata
from ..config.model_registry import ModelInfo
from ..errors import UniSliderError
from .adapter import AdapterAxis
from .baselines import NEUTRAL_PROMPT


@dataclass(frozen=True)
class LoraAxis(AdapterAxis):
    name = "lora"
    lora_scale: float = 1.0  # at strength 1

    @classmethod
    def create(cls, adapter: Adapter | None, lora_scale: float) -> Self:
        assert adapter
        return cls(adapter, lora_scale)

    @property
    def metadata(self) -> AdapterMetadata:
        """The defaults: what a UniSlider adapter recorded describes its own axis only."""
        return AdapterMetadata()

    def normalize_instruction(self, instruction: str, model: ModelInfo) -> str:
        prompt = prepend_neutral_prompt(instruction)
        if model.instructions and prompt.lower().rstrip(".!") != NEUTRAL_PROMPT:
            raise UniSliderError(
                f"On the lora axis the LoRA makes the edit, and the instruction holds only its trigger words. "
                f"The {model.name} reads none: leave the instruction empty, got {instruction!r}."
            )
        return model.normalize_instruction(prompt)

    def get_scale(self, strength: float) -> float:
        return strength * self.lora_scale


def prepend_neutral_prompt(trigger_words: str) -> str:
    """Return the `lora` axis's instruction. One that already starts with the neutral prompt is returned as it is."""
    words = trigger_words.strip()
    if words.lower().startswith(NEUTRAL_PROMPT):
        return words
    return f"{NEUTRAL_PROMPT}, {words}" if words else NEUTRAL_PROMPT
