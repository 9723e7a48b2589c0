"""A training run, from its arguments to its adapter and verdict."""

from contextlib import nullcontext
from pathlib import Path

import torch
from accelerate import Accelerator, PartialState
from accelerate.utils import AutocastKwargs

from training.data.pairs import compute_digest, read_pairs
from training.data.sampler import PairSampler
from training.lora.arguments import TrainingArguments, get_output_directory
from training.lora.checkpoint import CheckpointManager
from training.lora.config import TrainingConfig
from training.lora.estimate import format_estimate
from training.lora.verdict import format_verdict
from unislider_core.backbones.bf16_fallback import lacks_bf16_kernels
from unislider_core.backbones.identification import resolve_model_info
from unislider_core.model_manager import get_default_model_manager
from unislider_core.storage.paths import find_comfy_directory

RESERVED_GPU_BYTES = 400_000_000  # for the desktop and the driver


def run_training(arguments: TrainingArguments) -> None:
    config = arguments.settings
    model = resolve_model_info(config.model)
    pairs = read_pairs(arguments.data, model, arguments.starter_instructions, arguments.instruction)
    if arguments.dry_run:
        print(*format_estimate(pairs, config, model, get_default_model_manager().device), sep="\n")
        return
    accelerator = create_accelerator(config)
    output_directory = get_output_directory(arguments.out)
    checkpoint_manager = CheckpointManager(arguments.out)
    data_signature = {
        "data": compute_digest(sorted(pair.key for pair in pairs)),
        "batch": config.accumulation * accelerator.num_processes,
    }
    signature = config.get_resume_signature() | data_signature
    with output_directory.lock(signature) if accelerator.is_main_process else nullcontext():
        accelerator.wait_for_everyone()
        if checkpoint_manager.get_adapter_step() >= config.steps:
            accelerator.print(f"This run is finished: {checkpoint_manager.adapter_path}. Raise --steps to continue it.")
        else:
            checkpoint_manager.check_resumable()
            if accelerator.is_main_process:
                output_directory.write_record(config.serialize() | data_signature)
            _train(arguments, PairSampler(pairs, config.held_out, config.seed), accelerator)
    accelerator.end_training()


def create_accelerator(config: TrainingConfig) -> Accelerator:
    is_mixed = config.mixed_precision and config.get_weights_precision() != "fp32"
    # Autocast's cache would reuse a weight that was cast under no_grad in a pass that needs its gradient.
    accelerator = Accelerator(
        mixed_precision="bf16" if is_mixed and not lacks_bf16_kernels(PartialState().device) else "no",
        gradient_accumulation_steps=1,
        kwargs_handlers=[AutocastKwargs(cache_enabled=False)],
    )
    if accelerator.device.type == "cuda":  # beyond free memory, Windows pages to RAM and runs ten times slower
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        usable_bytes = max(0, free_bytes + torch.cuda.memory_reserved() - RESERVED_GPU_BYTES)
        torch.cuda.set_per_process_memory_fraction(usable_bytes / total_bytes)
    return accelerator


def _train(arguments: TrainingArguments, sampler: PairSampler, accelerator: Accelerator) -> None:
    from training.lora.trainer import Trainer  # imports diffusers and peft, which a data error does not wait for

    config = arguments.settings
    checkpoint_manager = CheckpointManager(arguments.out)
    trainer = Trainer(config, sampler, checkpoint_manager, arguments.cache or arguments.out / "cache", accelerator)
    trainer.prepare()
    pair_count = len(sampler.train_pairs)
    accelerator.print(f"Training on {pair_count} pairs, from step {trainer.step} to {config.steps}.", flush=True)
    metadata = trainer.train()
    if metadata is None:
        accelerator.print(f"Stopped at step {trainer.step}. The same command resumes it.")
        return
    print(f"Wrote {checkpoint_manager.adapter_path} at step {trainer.step}. See {arguments.out / 'previews'}.")
    models_directory = get_default_model_manager().models_directory
    if loras_directory := find_comfy_directory("loras", Path(config.model), models_directory):
        print(f"Copied it to {checkpoint_manager.copy_adapter_to(loras_directory)}.")
    print(format_verdict(metadata, config))
