"""The paper's metrics (Appendix E), on a method's raw frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import Any, Self

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from training.trajectory_metrics import (
    compute_progress,
    compute_rmse_to_diagonal,
    compute_step_cv,
    compute_violation_rate,
)
from training.vlm import Vlm
from unislider_core.distances.base import MIN_EDIT_DISTANCE, Distance
from unislider_core.distances.clip import ClipDistance
from unislider_core.distances.colour import CielabDistance
from unislider_core.distances.registry import load_distance
from unislider_core.errors import NoChangeError, UniSliderError
from unislider_core.model_manager import ModelManager
from unislider_core.placement.steps import compute_coefficient_of_variation

type Scores = dict[str, float]

PROGRESS_DEAD_BAND = 0.005  # a smaller decrease of progress is no reversal; the paper does not give its value
LPIPS_DEAD_BAND = 0.002
JUDGE_DEAD_BAND = 0.02
PROMPT_PREFIX = "The first image is the original. The second is an edited version of it."
EDIT_APPLIED_PROMPT = (
    PROMPT_PREFIX + ' Has this edit been applied to the second image: "{}"? Answer with only Yes or No.'
)
IDENTITY_PROMPT = PROMPT_PREFIX + (
    ' Besides the intended edit ("{}"), has anything ELSE in the image changed — the background, the layout, '
    "other objects, the colors, or the identity of the subject? Answer with only Yes or No."
)


def compute_clip_direction(source: Tensor, edit: Tensor, source_text: Tensor, edit_text: Tensor) -> float:
    """Return the cosine between the change of the image embedding and the change of the text embedding (Eq. 7)."""
    image_direction = F.normalize(edit, dim=-1) - F.normalize(source, dim=-1)
    text_direction = F.normalize(edit_text, dim=-1) - F.normalize(source_text, dim=-1)
    return float(F.cosine_similarity(image_direction, text_direction, dim=-1))


def compute_trajectory_metrics(
    distance: Distance, source: Tensor, frames: Sequence[Tensor]
) -> tuple[Scores, list[float]]:
    """Return the metrics that need no model but `distance`, and the progress of each frame."""
    source_embedding = distance.embed(source)
    embeddings = [distance.embed(frame) for frame in frames]
    distance_fn = distance.calibrate(source_embedding, embeddings[-1])
    if not distance_fn(source_embedding, embeddings[-1]) > MIN_EDIT_DISTANCE:
        raise NoChangeError("The last frame equals the source, so progress is undefined.")
    progress = compute_progress(distance, source_embedding, embeddings).tolist()
    cielab = CielabDistance()
    scores = {
        "rmse_at_0": float(F.mse_loss(frames[0], source).sqrt()),
        "v_distance": compute_violation_rate(progress, PROGRESS_DEAD_BAND),
        "cv": compute_coefficient_of_variation([float(distance_fn(*pair)) for pair in pairwise(embeddings)]),
        "cv_cielab": compute_step_cv(cielab, [cielab.embed(frame) for frame in frames]),
        "diagonal": compute_rmse_to_diagonal(progress),
    }
    return scores, progress


@dataclass(frozen=True)
class MetricModels:
    """The models of the optional metrics, except the judge. A metric whose model is None is not computed."""

    lpips: Distance | None = None
    clip: ClipDistance | None = None
    quality: dict[str, Callable[[Tensor], Any]] = field(default_factory=dict)

    @classmethod
    def load(cls, names: Sequence[str], model_manager: ModelManager) -> Self:
        device = model_manager.device
        return cls(
            lpips=load_distance("lpips", model_manager).to(device) if "lpips" in names else None,
            clip=ClipDistance.from_hub(model_manager.models_directory).to(device) if "clip" in names else None,
            quality={name: _load_quality_model(name, device) for name in names if name in ("clipiqa", "musiq")},
        )

    def __call__(self, source: Tensor, frames: Sequence[Tensor], captions: Sequence[str] | None = None) -> Scores:
        scores = {name: fmean(float(model(frame)) for frame in frames) for name, model in self.quality.items()}
        if self.lpips:
            source_embedding = self.lpips.embed(source)
            embeddings = [self.lpips.embed(frame) for frame in frames]
            source_distances = [float(self.lpips.between(source_embedding, embedding)) for embedding in embeddings]
            scores["v_lpips"] = compute_violation_rate(source_distances, LPIPS_DEAD_BAND)
            scores["cv_root_lpips"] = compute_step_cv(self.lpips, embeddings)
        if self.clip and captions:
            endpoint_embeddings = self.clip.embed(torch.cat([frames[0], frames[-1]]))
            scores["clip_direction"] = compute_clip_direction(*endpoint_embeddings, *self.clip.embed_texts(captions))
        return scores


def compute_judge_scores(judge: Vlm, instruction: str, source: Image.Image, frames: Sequence[Image.Image]) -> Scores:
    prompt = EDIT_APPLIED_PROMPT.format(instruction)
    edit_probabilities = [judge.compute_yes_probability([source, frame], prompt) for frame in frames]
    return {
        "vqa_edit": edit_probabilities[-1],
        "vqa_identity": judge.compute_yes_probability([source, frames[-1]], IDENTITY_PROMPT.format(instruction)),
        "v_vqa": compute_violation_rate(edit_probabilities, JUDGE_DEAD_BAND),
    }


def _load_quality_model(name: str, device: torch.device) -> Callable[[Tensor], Any]:
    try:
        if name == "musiq":
            import pyiqa

            return pyiqa.create_metric("musiq", device=device)
        import piq

        return piq.CLIPIQA().to(device)
    except ImportError as error:
        raise UniSliderError(
            f"The {name} metric needs the package {error.name}: install it, or remove {name} from --metrics."
        ) from error
    except OSError as error:
        raise UniSliderError(f"Cannot download the weights of {name} ({error}): remove it from --metrics.") from error
