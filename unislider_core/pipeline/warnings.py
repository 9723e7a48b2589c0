"""The warnings that a result carries for its user."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..adapters.adapter import AdapterMetadata
from ..canvas.mask_regions import MAX_MASK_REGIONS
from ..config.settings import Settings
from ..morph.path import KeyframePath
from ..placement.curve import Points
from ..placement.steps import compute_coefficient_of_variation
from .editor import Editor

MAX_PROGRESS_AT_ZERO_STRENGTH = 0.25
MAX_UNJUDGED_PROGRESS_AT_ZERO_STRENGTH = 0.5
MAX_VALUE_ERROR = 0.05
MAX_STEP_CV = 0.4
MAX_STEP_RATIO = 1.8  # the largest step over the mean step


def collect_warnings(
    editor: Editor | None, path: KeyframePath, measured_values: Points | None = None, progress_at_zero: float = 0
) -> tuple[str, ...]:
    """`measured_values` maps each requested value to the value that its frame was measured at."""
    editor_warnings = _describe_editor(editor, progress_at_zero) if editor else ()
    return (*editor_warnings, *_describe_misses(measured_values or {}), *_describe_path(path))


def _describe_path(path: KeyframePath) -> Iterator[str]:
    canvas = path.canvas
    if canvas.mask is None and any(match.is_unrelated for pair in path.correspondences.values() for match in pair):
        yield "The images have little in common, so the slider fades from one to the other and nothing moves."
    if canvas.edit_region is not None:
        coverage = max(0.01, float(canvas.edit_region.gt(0).float().mean()))
        yield (
            f"The edit is local, so auto_mask confined it to {coverage:.0%} of the image. "
            "Turn auto_mask off to keep the whole edited image."
        )
    if canvas.exceeds_region_limit:
        yield (
            f"The mask is past the limit of {MAX_MASK_REGIONS} separate regions, so some share a crop "
            "at a lower resolution, which weakens the edit of a small one. Edit them in several passes."
        )


def _describe_misses(measured_values: Points) -> Iterator[str]:
    misses = [
        f"{value:.2f} (at {measured:.2f})"
        for value, measured in measured_values.items()
        if abs(measured - value) > MAX_VALUE_ERROR
    ]
    if misses:
        yield f"No render came close to {', '.join(misses)}: the edit jumps there, or needs a larger budget."


def describe_unevenness(settings: Settings, steps: Sequence[float]) -> Iterator[str]:
    """`steps` holds each step's share of the visible change."""
    index = int(np.argmax(steps))
    even_step = 1 / len(steps)
    if compute_coefficient_of_variation(steps) <= MAX_STEP_CV and steps[index] <= MAX_STEP_RATIO * even_step:
        return
    if settings.spacing == "steps" and "cielab" in settings.distance:
        remedy = "Raise budget. If that does not help, the edit jumps there: try another seed."
    else:
        remedy = "For even steps, set placement to aimed, and spacing and distance to auto."
    yield (
        f"The slider is uneven: the step from {index * even_step:.2f} to {(index + 1) * even_step:.2f} is "
        f"{steps[index]:.0%} of the change, where {even_step:.0%} is even. {remedy}"
    )


def _describe_editor(editor: Editor, progress_at_zero: float) -> Iterator[str]:
    if warning := editor.backbone.info.warning:
        yield warning
    if not (adapter := editor.adapter):
        return
    starts_edited = progress_at_zero > MAX_PROGRESS_AT_ZERO_STRENGTH
    if editor.axis.lora_scale is not None:
        if starts_edited:
            yield f"At LoRA scale 0 the model already makes {progress_at_zero:.0%} of the change: raise the scale."
    elif not adapter.metadata.backbone:
        yield f"{adapter.name} has no UniSlider metadata. For a style or slider LoRA, use LoRA Axis, or --axis lora."
    elif _is_undertrained(adapter.metadata):
        yield f"{adapter.name} is undertrained at {adapter.metadata.trained_steps} steps: train it further, or omit it."
    elif starts_edited:
        yield f"The adapter does not fit this edit: at strength 0 it leaves {progress_at_zero:.0%} of it in."


def _is_undertrained(metadata: AdapterMetadata) -> bool:
    """An adapter with no verdict is judged by the progress at strength 0 that its training recorded."""
    if metadata.verdict:
        return metadata.verdict == "undertrained"
    return bool(metadata.mean_curve) and metadata.mean_curve[0] > MAX_UNJUDGED_PROGRESS_AT_ZERO_STRENGTH
