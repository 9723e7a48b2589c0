"""An axis driven by any LoRA: the prompt asks for no change, and the LoRA's scale makes the edit."""

from dataclasses import dataclass

from ..adapters.adapter import AdapterMetadata
from .adapter import AdapterAxis
from .baselines import NEUTRAL_PROMPT


@dataclass(frozen=True)
class LoraAxis(AdapterAxis):
    name: str = "lora"
    lora_scale: float = 1.0  # at strength 1

    @property
    def metadata(self) -> AdapterMetadata:
        """The defaults: what a UniSlider adapter recorded describes its own axis only."""
        return AdapterMetadata()

    def get_scale(self, strength: float) -> float:
        return strength * self.lora_scale


def prepend_neutral_prompt(trigger_words: str) -> str:
    """Return the `lora` axis's instruction. One that already starts with the neutral prompt is returned as it is."""
    words = trigger_words.strip()
    if words.lower().startswith(NEUTRAL_PROMPT):
        return words
    return f"{NEUTRAL_PROMPT}, {words}" if words else NEUTRAL_PROMPT
