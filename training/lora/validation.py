"""Validation: held-out pairs rendered at evenly spaced strengths with no remapping, with and without the adapter."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from training.data.pairs import Pair
from training.data.sampler import PairSampler
from training.lora.dataset import CachedDataset, TrainingExample
from training.lora.verdict import VALIDATION_STRENGTHS
from training.trajectory_metrics import compute_rmse_to_diagonal, compute_step_cv, compute_violation_rate
from unislider_core.adapters.adapter import ValidationMetrics
from unislider_core.axes.base import RenderFn, denoise_shared_steps
from unislider_core.axes.velocity import VelocityAxis
from unislider_core.distances.registry import load_distance
from unislider_core.export.figures import make_image_strip, plot_progress_curves, stack_images
from unislider_core.images.geometry import get_image_size, limit_size_to_area, resize
from unislider_core.images.io import to_image

REVERSAL_DEAD_BAND = 0.02  # of progress: a tenth of a step
MAX_RECONSTRUCTION_PROGRESS = 0.9  # above this, the edit is no larger than the VAE's error, and progress is noise
PREVIEW_AREA = 320 * 240


@dataclass(frozen=True)
class Sweep:
    """One pair at VALIDATION_STRENGTHS."""

    progress: list[float]
    step_cv: float | None  # None if all frames are equal
    thumbnails: list[Image.Image]  # the source, then the frames


@dataclass(frozen=True)
class ValidationResult:
    metrics: ValidationMetrics | None  # None if no pair's edit is measurable
    median_curve: tuple[float, ...]
    previews: dict[str, Image.Image]


def get_step_distance_name(training_distance: str) -> str:
    """Return a distance that `training_distance` does not include. cielab comes first, as it needs no download."""
    return "lpips" if "cielab" in training_distance else "cielab"


class Validator:
    """Creating it measures the baseline: the same pairs on the axis that needs no adapter."""

    @torch.no_grad()
    def __init__(self, dataset: CachedDataset, sampler: PairSampler) -> None:
        self._dataset = dataset
        self._is_held_out = sampler.has_held_out_pairs
        self._step_distance_name = get_step_distance_name(dataset.config.distance)
        self._step_distance = load_distance(self._step_distance_name, dataset.backbone.model_manager)
        self._baseline_sweeps = {pair: self._sweep_without_adapter(pair) for pair in sampler.validation_pairs}
        self._measurable_pairs = [
            pair for pair, sweep in self._baseline_sweeps.items() if sweep.progress[0] < MAX_RECONSTRUCTION_PROGRESS
        ]
        self.baseline_metrics = self._compute_metrics(self._baseline_sweeps)

    @torch.no_grad()
    def validate(self, step: int) -> ValidationResult:
        sweeps = {pair: self._sweep_with_adapter(pair, step) for pair in self._baseline_sweeps}
        curves = {f"pair {number}": sweep.progress for number, sweep in enumerate(sweeps.values(), 1)}
        curves["no adapter, median"] = list(self._compute_median_curve(self._baseline_sweeps))
        points = {label: dict(zip(VALIDATION_STRENGTHS, curve, strict=True)) for label, curve in curves.items()}
        strips = [
            make_image_strip(
                sweep.thumbnails,
                _make_labels(sweep),
                f"Step {step}, pair {number} (strength: progress). {pair.instruction}",
            )
            for number, (pair, sweep) in enumerate(sweeps.items(), 1)
        ]
        previews = {"strips": stack_images(strips), "curves": plot_progress_curves(points, "strength", f"Step {step}")}
        median_curve = self._compute_median_curve(sweeps) if self._measurable_pairs else ()
        return ValidationResult(self._compute_metrics(sweeps), median_curve, previews)

    def _sweep_without_adapter(self, pair: Pair) -> Sweep:
        example = self._dataset[pair]
        axis = VelocityAxis()
        self._dataset.lora_model.set_strength(1)
        render = axis.prepare_renderer(example.context, denoise_shared_steps(axis, example.context))
        return self._measure_sweep(example, render)

    def _sweep_with_adapter(self, pair: Pair, step: int) -> Sweep:
        example = self._dataset[pair]
        if step == 0:  # lora_B is initialised to zero, so every strength gives the cached edit
            edit_thumbnail = self._baseline_sweeps[pair].thumbnails[-1]
            frame_count = len(VALIDATION_STRENGTHS)
            source_thumbnail = self._baseline_sweeps[pair].thumbnails[0]
            return Sweep([1.0] * frame_count, None, [source_thumbnail, *[edit_thumbnail] * frame_count])
        return self._measure_sweep(example, partial(self._render_with_adapter, example))

    def _render_with_adapter(self, example: TrainingExample, strength: float) -> Tensor:
        latents = self._dataset.lora_model.denoise(example.context, example.shared_latents, strength)
        return self._dataset.backbone.decode_latents(latents)

    def _measure_sweep(self, example: TrainingExample, render: RenderFn) -> Sweep:
        dataset = self._dataset
        frames = [*map(render, VALIDATION_STRENGTHS[:-1]), dataset.backbone.decode_latents(example.edit_latents)]
        frames = [frame.clamp(0, 1) for frame in frames]
        embeddings = [dataset.embed_image(frame) for frame in frames]
        distance_fn = dataset.distance.calibrate(example.source_embedding, embeddings[-1])
        distances = torch.cat([distance_fn(example.source_embedding, embedding) for embedding in embeddings])
        dataset.backbone.model_manager.load_to_device(self._step_distance)
        step_cv = compute_step_cv(self._step_distance, [self._step_distance.embed(frame) for frame in frames])
        size = limit_size_to_area(get_image_size(frames[0]), PREVIEW_AREA)
        thumbnails = [to_image(resize(image, size)[0]) for image in (example.context.source_image, *frames)]
        return Sweep((distances.clamp_min(1e-8) / distances[-1].clamp_min(1e-8)).tolist(), step_cv, thumbnails)

    def _compute_metrics(self, sweeps: dict[Pair, Sweep]) -> ValidationMetrics | None:
        measurable = [sweeps[pair] for pair in self._measurable_pairs]
        if not measurable:
            return None
        step_cvs = [sweep.step_cv for sweep in measurable if sweep.step_cv is not None]
        return ValidationMetrics(
            progress_at_zero=fmean(sweep.progress[0] for sweep in measurable),
            rmse_to_diagonal=fmean(compute_rmse_to_diagonal(sweep.progress) for sweep in measurable),
            reversal_rate=fmean(compute_violation_rate(sweep.progress, REVERSAL_DEAD_BAND) for sweep in measurable),
            step_cv=fmean(step_cvs) if step_cvs else None,
            step_distance=self._step_distance_name,
            pair_count=len(measurable),
            is_held_out=self._is_held_out,
        )

    def _compute_median_curve(self, sweeps: dict[Pair, Sweep]) -> tuple[float, ...]:
        curves = [sweeps[pair].progress for pair in self._measurable_pairs or sweeps]
        return tuple(np.median(curves, axis=0).clip(0, 1).round(4).tolist())


def _make_labels(sweep: Sweep) -> Sequence[str]:
    points = zip(VALIDATION_STRENGTHS, sweep.progress, strict=True)
    return ["photo", *(f"{strength:.1f}: {progress:.2f}" for strength, progress in points)]
