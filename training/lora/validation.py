"""Validation: held-out pairs rendered at evenly spaced strengths with no remapping, with and without the adapter."""

from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np
import torch
from PIL import Image

from training.data.pairs import Pair
from training.data.sampler import PairSampler
from training.lora.dataset import CachedDataset, TrainingExample
from training.lora.verdict import VALIDATION_STRENGTHS
from training.trajectory_metrics import (
    compute_progress,
    compute_rmse_to_diagonal,
    compute_step_cv,
    compute_violation_rate,
)
from unislider_core.adapters.adapter import ValidationMetrics
from unislider_core.axes.base import RenderFn, denoise_shared_steps
from unislider_core.axes.velocity import VelocityAxis
from unislider_core.distances.registry import load_distance
from unislider_core.export.figures import draw_chart, make_image_strip, make_thumbnail, stack_images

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
        curves = {"even": VALIDATION_STRENGTHS, "no adapter, median": self._compute_median_curve(self._baseline_sweeps)}
        strips = []
        for number, (pair, sweep) in enumerate(sweeps.items(), 1):
            curves[f"pair {number}"] = sweep.progress
            labels = map("{:.1f}: {:.2f}".format, VALIDATION_STRENGTHS, sweep.progress)
            caption = f"Step {step}, pair {number} (strength: progress). {pair.instruction}"
            strips.append(make_image_strip(sweep.thumbnails, ["photo", *labels], caption))
        points = {label: dict(zip(VALIDATION_STRENGTHS, curve, strict=True)) for label, curve in curves.items()}
        previews = {"strips": stack_images(strips), "curves": draw_chart(f"Progress, step {step}", "strength", points)}
        median_curve = tuple(self._compute_median_curve(sweeps)) if self._measurable_pairs else ()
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
            source, *frames = self._baseline_sweeps[pair].thumbnails
            return Sweep([1.0] * len(frames), None, [source, *[frames[-1]] * len(frames)])
        denoise = partial(self._dataset.lora_model.denoise, example.context, example.shared_latents)
        return self._measure_sweep(example, lambda strength: self._dataset.backbone.decode_latents(denoise(strength)))

    def _measure_sweep(self, example: TrainingExample, render: RenderFn) -> Sweep:
        dataset = self._dataset
        frames = [*map(render, VALIDATION_STRENGTHS[:-1]), dataset.backbone.decode_latents(example.edit_latents)]
        frames = [frame.clamp(0, 1) for frame in frames]
        progress = compute_progress(dataset.distance, example.source_embedding, [*map(dataset.embed_image, frames)])
        dataset.backbone.model_manager.load_to_device(self._step_distance)
        step_cv = compute_step_cv(self._step_distance, [self._step_distance.embed(frame) for frame in frames])
        thumbnails = [make_thumbnail(image[0], PREVIEW_AREA) for image in (example.context.source_image, *frames)]
        return Sweep(progress.tolist(), step_cv, thumbnails)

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

    def _compute_median_curve(self, sweeps: dict[Pair, Sweep]) -> list[float]:
        curves = [sweeps[pair].progress for pair in self._measurable_pairs or sweeps]
        return np.median(curves, axis=0).clip(0, 1).round(4).tolist()
