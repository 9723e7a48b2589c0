"""The dry run's estimates: time from counted FLOPs and the device's measured throughput, and peak memory."""

import time
from collections import Counter
from collections.abc import Iterator

import torch

from training.data.pairs import Pair
from training.lora.config import TrainingConfig
from unislider_core.backbones.bf16_fallback import lacks_bf16_kernels
from unislider_core.backbones.klein.ops import MAX_SEQUENCE_LENGTH
from unislider_core.config.model_registry import ModelInfo
from unislider_core.images.geometry import MEGAPIXEL, PIXELS_PER_TOKEN_SIDE, compute_working_size

# A block has 4 h² weights in attention and 9 h² in its gated MLP of ratio 3; each costs a multiply and an add.
LINEAR_FLOPS_PER_HIDDEN_SQUARED = 2 * (4 + 9)
# In forward passes. Frozen linear layers (77% of the FLOPs) need only input gradients, at 1x; attention costs 2.3x.
BACKWARD_COST = 1.3
MATMUL_EFFICIENCY = 0.5  # assumed fraction of the throughput of one large matrix product
ACTIVATIONS_PER_HIDDEN_UNIT = 22  # values that a block saves for each token and hidden unit, without checkpointing
FIXED_GIGABYTES = 1.6  # DreamSim, the VAE and the optimiser state
DECODER_GIGABYTES_PER_MEGAPIXEL = 7.0  # the decoder's backward pass, in bf16
MAX_PRACTICAL_HOURS = 12
BYTES_PER_WEIGHT = {"fp8": 1.05, "bf16": 2, "fp32": 4}  # under fp8, the layers outside the blocks stay in bf16


def format_estimate(pairs: list[Pair], config: TrainingConfig, model: ModelInfo, device: torch.device) -> Iterator[str]:
    yield f"{len(pairs)} pairs on {len({pair.digest for pair in pairs})} photos, with no problems."
    size_counts = Counter(compute_working_size(pair.size, config.megapixels) for pair in pairs)
    yield "Sizes: " + ", ".join(
        f"{count} at {width} x {height}" for (height, width), count in size_counts.most_common(8)
    )
    throughput = MATMUL_EFFICIENCY * measure_flops_per_second(device)
    step_seconds = estimate_step_flops(config, model) * config.accumulation / throughput
    hours = step_seconds * config.steps / 3600
    yield f"Estimated for {model.name} on {device.type}: {step_seconds:.1f} s per step, {hours:.1f} hours in total."
    peak_gigabytes = estimate_peak_gigabytes(config, model)
    yield f"Estimated peak memory: {peak_gigabytes:.1f} GB."
    if hours > MAX_PRACTICAL_HOURS:
        yield f"That is more than {MAX_PRACTICAL_HOURS} hours. {_get_speed_advice(step_seconds, device)}"
    if device.type == "cuda" and peak_gigabytes > (free_gigabytes := torch.cuda.mem_get_info(device)[0] / 1e9):
        yield (
            f"That is more than the {free_gigabytes:.1f} GB that are free: "
            "use --precision fp8, --checkpointing, or a lower --megapixels."
        )


def estimate_step_flops(config: TrainingConfig, model: ModelInfo) -> float:
    """Return the mean FLOPs of a step over the run, in which a warm step takes one transformer pass."""
    token_count = _count_tokens(config)
    linear_flops = LINEAR_FLOPS_PER_HIDDEN_SQUARED * token_count * model.hidden_size**2
    attention_flops = 4 * token_count**2 * model.hidden_size  # two products, of a multiply and an add
    warm_fraction = min(1, config.warm_steps / config.steps) if config.objective == "unislider" else 0
    pass_count = warm_fraction + (1 - warm_fraction) * _count_passes(config, model)
    forward_count = 2 if config.checkpointing else 1
    return pass_count * model.num_blocks * (linear_flops + attention_flops) * (forward_count + BACKWARD_COST)


def estimate_peak_gigabytes(config: TrainingConfig, model: ModelInfo) -> float:
    precision = config.get_weights_precision()
    weight_gigabytes = model.parameter_count * BYTES_PER_WEIGHT[precision] / 1e9
    block_input_count = _count_passes(config, model) * model.num_blocks * _count_tokens(config) * model.hidden_size
    activation_count = block_input_count * (1 if config.checkpointing else ACTIVATIONS_PER_HIDDEN_UNIT)
    bf16_gigabytes = 2 * activation_count / 1e9 + DECODER_GIGABYTES_PER_MEGAPIXEL * config.megapixels
    return weight_gigabytes + FIXED_GIGABYTES + (2 if precision == "fp32" else 1) * bf16_gigabytes


def measure_flops_per_second(device: torch.device) -> float:
    size = 1024 if device.type == "cpu" else 4096
    dtype = torch.float32 if device.type == "cpu" or lacks_bf16_kernels(device) else torch.bfloat16
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    durations = []
    for _ in range(5):
        start_time = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        durations.append(time.perf_counter() - start_time)
    return 2 * size**3 / min(durations)


def _get_speed_advice(step_seconds: float, device: torch.device) -> str:
    if device.type == "cpu":
        return (
            "PyTorch found no GPU: train on a machine that has one, or check the installation with `unislider doctor`."
        )
    step_count = int(MAX_PRACTICAL_HOURS * 3600 / step_seconds)
    return (
        f"Lower --megapixels, or stop with --hours {MAX_PRACTICAL_HOURS} after about {step_count} steps and repeat the "
        "command later. --shared-steps and --warm-steps also save time, but are untested on Klein."
    )


def _count_tokens(config: TrainingConfig) -> float:
    """Count the prompt's tokens, the source image's and the output's."""
    return MAX_SEQUENCE_LENGTH + 2 * config.megapixels * MEGAPIXEL / PIXELS_PER_TOKEN_SIDE**2


def _count_passes(config: TrainingConfig, model: ModelInfo) -> int:
    return 1 if config.objective == "slideredit" else model.num_inference_steps - config.shared_steps
