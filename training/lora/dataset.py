"""The tensors of a pair that are constant during training, computed once and cached on disk."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from training.data.pairs import Pair, compute_digest
from training.lora.config import TrainingConfig
from training.lora.model import TrainableLoraModel
from training.trajectory_metrics import compute_progress
from unislider_core.axes.baselines import NEUTRAL_PROMPT
from unislider_core.axes.context import SamplingContext
from unislider_core.backbones.base import Conditioning
from unislider_core.canvas.canvas import preprocess_image
from unislider_core.distances.base import Distance
from unislider_core.errors import UniSliderError
from unislider_core.images.io import read_photo
from unislider_core.placement.curve import invert_curve
from unislider_core.storage.safetensors_io import open_tensors, read_tensors, write_tensors

type CacheEntry = dict[str, Tensor]
type CacheKey = tuple[object, ...]  # the entry's kind, then every input that determines it

GUIDE_BLEND_WEIGHTS = (0.0, 0.35, 0.6, 0.8, 0.92, 1.0)


@dataclass(frozen=True, eq=False)
class TrainingExample:
    context: SamplingContext
    shared_latents: Tensor  # after the shared steps
    edit_latents: Tensor  # at strength 1, from the same noise as every other strength
    source_embedding: Tensor
    edit_embedding: Tensor
    guide_progress: Tensor | None = None  # at GUIDE_BLEND_WEIGHTS
    neutral_context: SamplingContext | None = None  # the same image with NEUTRAL_PROMPT

    def get_guide_latents(self, strength: float) -> Tensor:
        """Return the blend of the source and edit latents whose progress above the VAE's floor is `strength`."""
        assert self.guide_progress is not None
        progress = self.guide_progress.cummax(0).values.tolist()
        target_progress = progress[0] + strength * (1 - progress[0])
        blend_weight = invert_curve(dict(zip(GUIDE_BLEND_WEIGHTS, progress, strict=True)), target_progress)
        return self.context.source_latents.lerp(self.edit_latents, 1.0 if strength == 1 else blend_weight)


class CachedDataset:
    """Maps a pair to its example. A cache file is named by the digest of its inputs, so it is never stale."""

    def __init__(
        self, lora_model: TrainableLoraModel, distance: Distance, config: TrainingConfig, cache_directory: Path
    ) -> None:
        self.lora_model = lora_model
        self.backbone = lora_model.backbone
        self.distance = distance
        self.config = config
        self.cache_directory = cache_directory
        self._model_key = tuple(self.backbone.get_identity().values())

    def __getitem__(self, pair: Pair) -> TrainingExample:
        config = self.config
        source = self._load_or_compute(("photo", pair.digest, config.megapixels), lambda: self._encode_image(pair))
        conditioning = Conditioning(self._get_prompt_embeds(pair, pair.instruction), (source["source"],))
        seed = int(compute_digest(pair.key, config.seed)[:15], 16)
        context = SamplingContext.create(self.backbone, source["picture"].float(), conditioning, seed, config.schedule)
        sampling_key = (pair.key, config.megapixels, seed, config.schedule, config.shared_steps)
        key = (*sampling_key, config.distance, config.mixed_precision)
        edit = self._load_or_compute(("edit", *key), lambda: self._compute_default_edit(context))
        example = TrainingExample(
            context, edit["start"], edit["edit"], edit["source_embedding"], edit["edit_embedding"]
        )
        if config.warm_steps or config.pull:
            guide = self._load_or_compute(("guide", *key), lambda: self._measure_guide_progress(example))
            example = replace(example, guide_progress=guide["progress"])
        if config.objective == "slideredit":
            neutral = replace(conditioning, prompt_embeds=self._get_prompt_embeds(pair, NEUTRAL_PROMPT))
            example = replace(example, neutral_context=replace(context, conditioning=neutral))
        return example

    def encode_prompts(self, pairs: Iterable[Pair], show_progress: bool = False) -> None:
        """Cache the prompt embeddings of `pairs`, then offload the text encoder."""
        for pair in tqdm(list(pairs), "Encoding instructions", disable=None if show_progress else True, leave=False):
            for prompt in [pair.instruction, *([NEUTRAL_PROMPT] if self.config.objective == "slideredit" else [])]:
                if not _is_readable(self._get_path(self._get_prompt_key(pair, prompt))):
                    self._get_prompt_embeds(pair, prompt)
        self.backbone.model_manager.offload(self.backbone.pipeline.text_encoder)

    def embed_image(self, image: Tensor) -> Tensor:
        self.backbone.model_manager.load_to_device(self.distance)
        return self.distance.embed(image)

    def _get_prompt_embeds(self, pair: Pair, prompt: str) -> Tensor:
        def encode_prompt() -> CacheEntry:
            if self.backbone.pipeline.text_encoder is None:
                raise UniSliderError(
                    f"A prompt embedding in {self.cache_directory} was deleted or damaged during the run: "
                    "the same command rebuilds it and resumes."
                )
            images = [self._read_image(pair)] if self.backbone.family.prompt_depends_on_image else []
            return {"text": self.backbone.encode_prompt(images, prompt)}

        return self._load_or_compute(self._get_prompt_key(pair, prompt), encode_prompt)["text"]

    def _get_prompt_key(self, pair: Pair, prompt: str) -> CacheKey:
        if self.backbone.family.prompt_depends_on_image:
            return ("text", prompt, pair.digest, self.config.megapixels)
        return ("text", prompt)

    def _read_image(self, pair: Pair) -> Tensor:
        return preprocess_image(read_photo(pair.image_path), self.config.megapixels)

    def _encode_image(self, pair: Pair) -> CacheEntry:
        image = self._read_image(pair)
        return {"picture": image.half(), "source": self.backbone.encode_image(image)}

    def _compute_default_edit(self, context: SamplingContext) -> CacheEntry:
        shared_latents = self.lora_model.denoise_shared_steps(context)
        edit_latents = self.lora_model.denoise(context, shared_latents, 1)
        source_embedding = self.embed_image(context.source_image)
        edit_embedding = self.embed_image(self.backbone.decode_latents(edit_latents))
        if not edit_embedding.isfinite().all():
            raise UniSliderError(
                "The model's output contains NaN, and those weights were not saved: start a new run with a lower "
                "--learning-rate, or, if no step was taken yet, download the model again."
            )
        return {
            "start": shared_latents,
            "edit": edit_latents,
            "source_embedding": source_embedding,
            "edit_embedding": edit_embedding,
        }

    def _measure_guide_progress(self, example: TrainingExample) -> CacheEntry:
        images = (
            self.backbone.decode_latents(example.context.source_latents.lerp(example.edit_latents, blend_weight))
            for blend_weight in GUIDE_BLEND_WEIGHTS[:-1]
        )
        embeddings = [*map(self.embed_image, images), example.edit_embedding]
        return {"progress": compute_progress(self.distance, example.source_embedding, embeddings).clamp_max(1)}

    def _get_path(self, key: CacheKey) -> Path:
        return self.cache_directory / f"{key[0]}-{compute_digest(self._model_key, key)}.safetensors"

    @torch.no_grad()
    def _load_or_compute(self, key: CacheKey, compute_entry: Callable[[], CacheEntry]) -> CacheEntry:
        """Return the entry as read from disk, so that a first run and a resumed one get identical tensors."""
        path = self._get_path(key)
        if not _is_readable(path):
            write_tensors(path, {name: tensor.clone() for name, tensor in compute_entry().items()})
        return {name: tensor.to(self.backbone.model_manager.device) for name, tensor in read_tensors(path)[0].items()}


def _is_readable(path: Path) -> bool:
    """Return whether `path` exists and has a valid header, which also detects truncation."""
    try:
        with open_tensors(path):
            return True
    except UniSliderError:
        return False
