"""What a run shows while it trains: a progress bar or log lines, previews, and TensorBoard events."""

import time
from pathlib import Path
from statistics import fmean

import numpy as np
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from training.lora.validation import ValidationResult
from training.lora.verdict import format_metrics

LOG_INTERVAL_STEPS = 10
LOGGED_METRICS = ("progress_at_zero", "rmse_to_diagonal", "reversal_rate", "step_cv")


class TrainingMonitor:
    def __init__(self, output_directory: Path, initial_step: int, total_steps: int) -> None:
        self._preview_directory = output_directory / "previews"
        self._summary_writer = SummaryWriter(str(output_directory / "logs"), purge_step=initial_step + 1)
        self._progress_bar = tqdm(total=total_steps, initial=initial_step, unit="step", disable=None, smoothing=0.05)
        self._initial_step = initial_step
        self._total_steps = total_steps
        self._unprinted_losses: list[float] = []
        self._start_time = time.monotonic()

    def log_step(self, step: int, loss: float, is_last_step: bool) -> None:
        """Update the progress bar or, without a terminal, print the mean loss since the previous line."""
        self._summary_writer.add_scalar("loss", loss, step)
        if not self._progress_bar.disable:
            self._progress_bar.set_postfix(loss=f"{loss:.4g}", refresh=False)
            self._progress_bar.update()
            return
        self._unprinted_losses.append(loss)
        if is_last_step or step == self._initial_step + 1 or step % LOG_INTERVAL_STEPS == 0:
            elapsed = tqdm.format_interval(time.monotonic() - self._start_time)
            print(f"step {step}/{self._total_steps}: loss {fmean(self._unprinted_losses):.4g}, {elapsed}", flush=True)
            self._unprinted_losses.clear()

    def log_validation(self, step: int, result: ValidationResult) -> None:
        self._preview_directory.mkdir(exist_ok=True)
        for name, image in result.previews.items():
            image.save(self._preview_directory / f"{step:06}-{name}.png")
            self._summary_writer.add_image(name, np.asarray(image), step, dataformats="HWC")
        if result.metrics is None:
            return
        for name in LOGGED_METRICS:
            if (value := getattr(result.metrics, name)) is not None:
                self._summary_writer.add_scalar(f"validation/{name}", value, step)
        summary = ", ".join(f"{name} {cell}" for name, cell in format_metrics(result.metrics).items())
        with tqdm.external_write_mode():
            print(f"step {step} validation: {summary}", flush=True)

    def close(self) -> None:
        self._progress_bar.close()
        self._summary_writer.close()
