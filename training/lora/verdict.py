"""Whether an adapter works, judged by its validation metrics, and what to try next."""

import numpy as np

from training.lora.config import TrainingConfig
from training.trajectory_metrics import compute_rmse_to_diagonal
from unislider_core.adapters.adapter import AdapterMetadata, ValidationMetrics, Verdict

VALIDATION_STRENGTHS: list[float] = np.linspace(0, 1, 6).tolist()
MAX_RESIDUAL_EDIT = 0.2
MAX_EXCESS_RMSE = 0.12  # above the RMSE of a curve that is the diagonal wherever the VAE's error allows
MAX_REVERSAL_RATE = 0.1
MIN_FULL_RUN_STEPS = 1000  # before this, any failed check is attributed to too few steps
SLOW_RUN_RESIDUAL_EDIT = 0.6  # if this much remains after a full-length run, more steps are unlikely to remove it


def compute_residual_edit(metrics: ValidationMetrics, baseline: ValidationMetrics) -> float:
    """Return the fraction of the edit that remains at strength 0, beyond the VAE's reconstruction error.

    With no adapter, strength 0 is the VAE's reconstruction of the source, so `baseline` measures that error.
    """
    return (metrics.progress_at_zero - baseline.progress_at_zero) / (1 - baseline.progress_at_zero)


def get_verdict(metrics: ValidationMetrics, baseline: ValidationMetrics, step: int) -> Verdict:
    """Judge by what Eq. 4 trains. `step_cv` has no part: an adapter with zero loss can have uneven steps."""
    if compute_residual_edit(metrics, baseline) > MAX_RESIDUAL_EDIT:
        return "undertrained"
    best_rmse = compute_rmse_to_diagonal([max(s, baseline.progress_at_zero) for s in VALIDATION_STRENGTHS])
    if metrics.rmse_to_diagonal > best_rmse + MAX_EXCESS_RMSE or metrics.reversal_rate > MAX_REVERSAL_RATE:
        return "uneven" if step >= MIN_FULL_RUN_STEPS else "undertrained"
    return "good"


def format_metrics(metrics: ValidationMetrics) -> dict[str, str]:
    return {
        "progress at strength 0": f"{metrics.progress_at_zero:.2f}",
        "RMSE to the diagonal": f"{metrics.rmse_to_diagonal:.3f}",
        "reversals": f"{metrics.reversal_rate:.0%}",
        f"CV of {metrics.step_distance} steps": "-" if metrics.step_cv is None else f"{metrics.step_cv:.2f}",
    }


def format_verdict(metadata: AdapterMetadata, config: TrainingConfig) -> str:
    """Return the table of metrics with and without the adapter, the verdict, and the next action."""
    metrics = metadata.validation
    baseline = metadata.baseline_validation
    if metrics is None or baseline is None:
        return (
            "No verdict: no validation edit changes its photo by more than the VAE's reconstruction does. "
            "Check the instructions against the previews, or raise --megapixels."
        )
    split = "held-out pairs" if metrics.is_held_out else "training pairs (none is held out, so this is optimistic)"
    baseline_cells = format_metrics(baseline)
    return "\n".join(
        [
            f"Validation on {split}: {metrics.pair_count}. Distance: {metadata.distance}. No remapping.",
            f"  {'':24}{'adapter':>9}{'no adapter':>12}",
            *(f"  {name:24}{cell:>9}{baseline_cells[name]:>12}" for name, cell in format_metrics(metrics).items()),
            f"Verdict: {metadata.verdict}. {_explain_verdict(metadata.verdict, metrics, baseline)}",
            f"Next: {_get_next_action(metadata, compute_residual_edit(metrics, baseline), config)}",
        ]
    )


def _explain_verdict(verdict: Verdict | None, metrics: ValidationMetrics, baseline: ValidationMetrics) -> str:
    if (residual_edit := min(1, compute_residual_edit(metrics, baseline))) > MAX_RESIDUAL_EDIT:
        return f"Strength 0 leaves {residual_edit:.0%} of the edit, expected at most {MAX_RESIDUAL_EDIT:.0%}."
    if verdict == "good":
        return "Strength 0 returns the photo, and progress follows strength."
    if metrics.reversal_rate > MAX_REVERSAL_RATE:
        return f"{metrics.reversal_rate:.0%} of the steps go backward, expected at most {MAX_REVERSAL_RATE:.0%}."
    return "Progress is far from linear in strength, which a slider's remapping corrects only in part."


def _get_next_action(metadata: AdapterMetadata, residual_edit: float, config: TrainingConfig) -> str:
    if metadata.verdict == "good":
        return "render a slider with it, through `unislider render --adapter` or the Load Adapter node."
    step = metadata.trained_steps or 0
    if step < config.steps:
        return f"repeat the command to continue to step {config.steps}."
    if metadata.verdict == "uneven" and config.objective != "unislider":
        return f"train with --objective unislider: {config.objective} does not train the strengths between 0 and 1."
    if step >= MIN_FULL_RUN_STEPS and residual_edit > SLOW_RUN_RESIDUAL_EDIT:
        return (
            f"start a new run with --learning-rate {3 * config.learning_rate:g} if the loss fell steadily, "
            f"or {config.learning_rate / 3:g} if it did not."
        )
    return f"repeat the command with --steps {max(2 * step, TrainingConfig.steps)} to continue this run."
