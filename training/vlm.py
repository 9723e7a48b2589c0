"""A vision-language model, for curating data and for judging edits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from unislider_core.errors import UniSliderError
from unislider_core.storage.hub import download_snapshot, load_pretrained
from unislider_core.storage.paths import get_models_directory

DEFAULT_VLM = "Qwen/Qwen3-VL-8B-Instruct"
DOWNLOAD_PATTERNS = ["config.json", "*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]


def resolve_vlm_directory(name: str) -> Path:
    """Return the directory `name`, or download the hub repository `name` to the models directory."""
    return Path(name) if Path(name).is_dir() else download_snapshot(name, DOWNLOAD_PATTERNS, get_models_directory())


class Vlm:
    def __init__(self, name: str, device: str) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        options = {
            "dtype": "float32" if device == "cpu" else "bfloat16",
            # "auto" offloads what does not fit. With a device index, each process must stay on its own GPU.
            "device_map": "auto" if device == "cuda" else device,
            "use_safetensors": True,
        }
        directory = resolve_vlm_directory(name)
        try:
            self.processor = AutoProcessor.from_pretrained(directory, trust_remote_code=False)
            self.model = load_pretrained(AutoModelForImageTextToText, directory, trust_remote_code=False, **options)
        except (OSError, ValueError) as error:
            raise UniSliderError(f"Cannot load the vision-language model {name}: {error}".splitlines()[0]) from error
        self.model.requires_grad_(False)
        if hasattr(self.processor.image_processor, "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False  # the caller chooses the image size
        self.yes_token_ids = list(
            {self.processor.tokenizer.encode(word, add_special_tokens=False)[0] for word in ("Yes", " Yes")}
        )

    def compute_yes_probability(self, images: Sequence[Image.Image], question: str) -> float:
        """Return the probability that the answer starts with Yes (Eq. 8)."""
        logits = self.model(**self._prepare_inputs(images, question), logits_to_keep=1).logits[0, -1]
        return float(logits.float().softmax(0)[self.yes_token_ids].sum())

    def generate_answer(self, images: Sequence[Image.Image], question: str, max_new_tokens: int) -> str:
        inputs = self._prepare_inputs(images, question)
        output = self.model.generate(**inputs, max_new_tokens=max_new_tokens, do_sample=False)
        return self.processor.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()

    def _prepare_inputs(self, images: Sequence[Image.Image], question: str) -> Any:
        content = [*({"type": "image", "image": image} for image in images), {"type": "text", "text": question}]
        return self.processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        ).to(self.model.device, self.model.dtype)
