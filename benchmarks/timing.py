"""Timing of operations beside their baselines, and of the share that the networks take."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

HAS_CUDA = torch.cuda.is_available()
NETWORK_ROLES = dict.fromkeys(["Flux2Transformer2DModel", "Flux"], "transformer")
NETWORK_ROLES |= dict.fromkeys(["Encoder", "Decoder", "ChannelsLastDecoder"], "VAE")
NETWORK_ROLES |= dict.fromkeys(["Qwen3Model", "Llama2_"], "text encoder")
NETWORK_ROLES |= dict.fromkeys(["Dinov2Model", "VisionTransformer"], "distance")


@dataclass(frozen=True, eq=False)
class Operation:
    run: Callable[[], object]
    setup: Callable[[], object] = lambda: None  # runs before each `run`, and is not timed

    def measure_seconds(self) -> float:
        self.setup()
        start = _get_synchronized_time()
        self.run()
        return _get_synchronized_time() - start


@dataclass(frozen=True)
class Comparison:
    operation: Operation
    baseline: Operation
    baseline_multiple: float = 1  # how many runs of `baseline` give as many images as `operation`


@dataclass(frozen=True)
class Timer:
    repeats: int
    name_pattern: str = ""  # a regular expression that selects comparisons

    def compare(self, title: str, comparisons: Mapping[str, Comparison]) -> Iterator[str]:
        """Yield `title`, then each speed-up. Each ratio pairs two timings of one round."""
        selected = {name: item for name, item in comparisons.items() if self.is_selected(f"{title} {name}")}
        speedups = defaultdict(list)
        seconds = defaultdict(list)
        for _ in range(self.repeats):
            baseline_seconds: dict[Operation, float] = {}
            for name, item in selected.items():
                if item.baseline not in baseline_seconds:
                    baseline_seconds[item.baseline] = item.baseline.measure_seconds()
                seconds[name].append(item.operation.measure_seconds())
                speedups[name].append(item.baseline_multiple * baseline_seconds[item.baseline] / seconds[name][-1])
        if selected:
            yield title
        for name, ratios in speedups.items():
            yield f"  {name}: {format_spread(ratios)} times as fast, in {median(seconds[name]):.2f} s"

    def is_selected(self, name: str) -> bool:
        return bool(re.search(self.name_pattern, name))


def format_spread(values: Sequence[float]) -> str:
    if len(values) == 1:
        return f"{values[0]:.2f}"
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


@contextmanager
def time_networks() -> Iterator[dict[str, list[float]]]:
    """Yield the seconds spent in each call of the networks, by role."""
    seconds_by_role: dict[str, list[float]] = defaultdict(list)

    def record_start(module: nn.Module, *_: object) -> None:
        if role := NETWORK_ROLES.get(type(module).__name__):
            seconds_by_role[role].append(-_get_synchronized_time())

    def record_end(module: nn.Module, *_: object) -> None:
        if role := NETWORK_ROLES.get(type(module).__name__):
            seconds_by_role[role][-1] += _get_synchronized_time()

    with register_module_forward_pre_hook(record_start), register_module_forward_hook(record_end):
        yield seconds_by_role


def format_time_shares(seconds: float, seconds_by_role: dict[str, list[float]]) -> str:
    parts = {f"{role} ({len(calls)} calls)": sum(calls) for role, calls in seconds_by_role.items()}
    parts["the rest"] = seconds - sum(parts.values())
    shares = ", ".join(f"{role} {part / seconds:.0%}" for role, part in parts.items())
    return f"  shares of a slider's {seconds:.2f} s: {shares}"


def _get_synchronized_time() -> float:
    if HAS_CUDA and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
