"""The training loop."""

import logging
import signal
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random
from threading import Event

import numpy as np
import torch
from accelerate import Accelerator

from training.data.pairs import Pair
from training.data.sampler import PairSampler
from training.lora.checkpoint import CheckpointManager
from training.lora.config import TrainingConfig
from training.lora.dataset import CachedDataset
from training.lora.losses import Objective
from training.lora.model import TrainableLoraModel
from training.lora.monitor import TrainingMonitor
from training.lora.validation import ValidationResult, Validator
from training.lora.verdict import get_verdict
from unislider_core.adapters.adapter import AdapterMetadata, ValidationMetrics
from unislider_core.backbones.loading import load_backbone
from unislider_core.distances.registry import load_distance
from unislider_core.errors import UniSliderError
from unislider_core.images.geometry import compute_working_size
from unislider_core.model_manager import BACKBONE_INFERENCE_MEMORY_BYTES, ModelManager

logger = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        config: TrainingConfig,
        sampler: PairSampler,
        checkpoint_manager: CheckpointManager,
        cache_directory: Path,
        accelerator: Accelerator,
    ) -> None:
        self.config = config
        self.sampler = sampler
        self.checkpoint_manager = checkpoint_manager
        self.accelerator = accelerator
        self.start_time = time.monotonic()
        self.step = checkpoint_manager.get_saved_step()
        self._is_interrupted = False
        model_manager = ModelManager(accelerator.device)
        distance = load_distance(config.distance, model_manager)
        self.lora_model = TrainableLoraModel(load_backbone(config, model_manager), config, accelerator)
        checkpoint_manager.model_fingerprint = self.lora_model.backbone.info.fingerprint
        self.dataset = CachedDataset(self.lora_model, distance, config, cache_directory)
        self.objective = Objective(self.lora_model, distance, config)
        self.optimizer = torch.optim.AdamW(self.lora_model.parameters.values(), lr=config.learning_rate)

    def prepare(self) -> None:
        """Check that a step fits in memory, encode every prompt, free the text encoder, and load any checkpoint."""
        self._run_trial_step()
        pairs = [*self._get_remaining_pairs(), *self.sampler.validation_pairs]
        self.dataset.encode_prompts(pairs, show_progress=self.accelerator.is_main_process)
        backbone = self.lora_model.backbone
        backbone.pipeline.text_encoder = None
        backbone.model_manager.load_to_device(backbone.transformer, BACKBONE_INFERENCE_MEMORY_BYTES)
        if self.step:
            self.checkpoint_manager.load_checkpoint(self.lora_model.parameters, self.optimizer)

    def train(self) -> AdapterMetadata | None:
        """Train until the last step or the time limit, write the adapter, and return its metadata.

        Returns None after an interrupt, and on every process but the main one.
        """
        if not self.accelerator.is_main_process:
            for _ in self._run_steps():
                pass
            return None
        config = self.config
        validator = Validator(self.dataset, self.sampler)
        with closing(TrainingMonitor(self.checkpoint_manager.directory, self.step, config.steps)) as monitor:
            if self.step == 0:
                monitor.log_validation(0, validator.validate(0))
            with closing(self._run_steps()) as steps:
                for loss, is_last_step in steps:
                    monitor.log_step(self.step, loss, is_last_step)
                    if is_last_step or self.step % config.save_every == 0:
                        self._save_checkpoint(is_last_step)
                    if not is_last_step and self.step % config.preview_every == 0:
                        monitor.log_validation(self.step, validator.validate(self.step))
            if self._is_interrupted:
                return None
            result = validator.validate(self.step)
            metadata = self._make_metadata(result, validator.baseline_metrics)
            self.checkpoint_manager.export_adapter(self.lora_model.get_lora_weights(), metadata)
            monitor.log_validation(self.step, result)
        return metadata

    def train_step(self) -> float:
        """Take one optimiser step, and return its loss."""
        parameters = list(self.lora_model.parameters.values())
        sample_indices = self._get_sample_indices(self.step)
        batch_size = len(sample_indices) * self.accelerator.num_processes
        total_loss = torch.zeros(1, device=self.accelerator.device)
        self.optimizer.zero_grad()
        for sample_index in sample_indices:
            pair, rng = self.sampler.get_sample(sample_index)
            loss = self.objective(self.dataset[pair], self.step, rng) / batch_size
            self.accelerator.backward(loss)
            total_loss += loss.detach()
        # DistributedDataParallel expects one forward pass for each backward pass, so gradients are reduced here.
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        reduced = self._all_reduce_sum(torch.cat([total_loss, *(gradient.flatten() for gradient in gradients)]))
        if not reduced.isfinite().all():
            raise UniSliderError(
                f"The loss or its gradient became NaN at step {self.step + 1}, and those weights were not saved: "
                f"start a new run with --learning-rate below {self.config.learning_rate:g}."
            )
        for parameter, gradient in zip(parameters, reduced[1:].split([p.numel() for p in parameters]), strict=True):
            parameter.grad = gradient.view_as(parameter)
        torch.nn.utils.clip_grad_norm_(parameters, self.config.clip)
        if self.step == self.config.warm_steps:
            self.optimizer.state.clear()  # the warm-up loss and the main loss have gradients of different magnitudes
        self._update_learning_rate()
        self.optimizer.step()
        self.step += 1
        return float(reduced[0])

    def _run_steps(self) -> Generator[tuple[float, bool]]:
        """Yield each step's loss and whether it is the last, which all processes agree on."""
        is_last_step = self.step >= self.config.steps
        with _defer_stop_signals() as stop_event:
            while not is_last_step:
                loss = self.train_step()
                time_limit_reached = 0 < self.config.hours * 3600 < time.monotonic() - self.start_time
                stop_flags = self._all_reduce_sum(torch.tensor([stop_event.is_set(), time_limit_reached]).float())
                self._is_interrupted = bool(stop_flags[0])
                is_last_step = bool(stop_flags.any()) or self.step == self.config.steps
                yield loss, is_last_step

    def _save_checkpoint(self, is_last_step: bool) -> None:
        try:
            self.checkpoint_manager.save_checkpoint(self.step, self.lora_model.parameters, self.optimizer)
        except PermissionError as error:  # on Windows, another program such as a virus scanner has the file open
            if is_last_step:
                raise
            logger.warning("Skipped the checkpoint at step %d; the previous one is intact: %s", self.step, error)

    def _run_trial_step(self) -> None:
        """Run the main loss and its backward pass on the largest image, without updating the weights."""
        megapixels = self.config.megapixels
        pair = max(self.sampler.train_pairs, key=lambda pair: np.prod(compute_working_size(pair.size, megapixels)))
        self.dataset.encode_prompts([pair])
        example = self.dataset[pair]
        self.lora_model.backbone.model_manager.load_to_device(self.objective.distance)
        self.objective(example, self.config.steps, Random(0)).backward()
        self.optimizer.zero_grad()

    def _update_learning_rate(self) -> None:
        factor = 1 - self.step / self.config.steps if self.config.decay else 1
        self.optimizer.param_groups[0]["lr"] = self.config.learning_rate * factor

    def _get_sample_indices(self, step: int) -> range:
        """Return this process's samples. Two processes get the samples of one process with twice the accumulation."""
        process_count = self.accelerator.num_processes
        batch_size = process_count * self.config.accumulation
        return range(step * batch_size + self.accelerator.process_index, (step + 1) * batch_size, process_count)

    def _get_remaining_pairs(self) -> Iterable[Pair]:
        steps = range(self.step, self.config.steps)
        if len(steps) >= len(self.sampler.train_pairs):
            return self.sampler.train_pairs
        return {self.sampler.get_sample(index)[0] for step in steps for index in self._get_sample_indices(step)}

    def _all_reduce_sum(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.accelerator.reduce(tensor.to(self.accelerator.device), "sum")

    def _make_metadata(self, result: ValidationResult, baseline: ValidationMetrics | None) -> AdapterMetadata:
        config = self.config
        model = self.lora_model.backbone.info
        return AdapterMetadata(
            backbone=model.name,
            family=model.family,
            rank=config.rank,
            alpha=config.rank,
            schedule=config.schedule,
            distance=config.distance,
            objective=config.objective,
            trained_steps=self.step,
            megapixels=config.megapixels,
            shared_steps=config.shared_steps,
            mean_curve=result.median_curve,
            verdict=get_verdict(result.metrics, baseline, self.step) if result.metrics and baseline else None,
            validation=result.metrics,
            baseline_validation=baseline,
        )


@contextmanager
def _defer_stop_signals() -> Iterator[Event]:
    """Set the yielded event on SIGINT or SIGTERM instead of exiting, so that the step can finish and be saved."""
    stop_event = Event()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda *_: stop_event.set())
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop_event
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
