import pytest
import torch
from accelerate.state import AcceleratorState
from PIL import Image
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.memory import build_meta_backbone, trace_step_bytes
from tests.support.commands import run_module
from tests.support.references import build_meta_transformer
from training.lora.config import TrainingConfig
from training.lora.estimate import FIXED_GIGABYTES, estimate_peak_gigabytes, estimate_step_flops
from training.lora.losses import Objective
from training.lora.model import TrainableLoraModel, add_lora
from training.lora.run import create_accelerator
from unislider_core.backbones.fp8 import quantize_to_fp8
from unislider_core.backbones.klein.ops import predict_velocity
from unislider_core.config.model_registry import MODELS
from unislider_core.distances.pixel import RmseDistance
from unislider_core.model_manager import get_module_size_bytes

KLEIN = MODELS["klein-4b"]


@pytest.fixture
def dry_run_command(tmp_path):
    Image.new("RGB", (60, 40), "red").save(tmp_path / "a.jpg")
    Image.new("RGB", (40, 60), "blue").save(tmp_path / "b.png")
    return ["training.train", "--data", tmp_path, "--out", tmp_path / "run", "--starter-instructions", "--dry-run"]


def test_dry_run_reports_estimates(dry_run_command, capsys):
    run_module(*dry_run_command)
    output = capsys.readouterr().out
    for expected in ("6 pairs on 2 photos", "3 at 768 x 512", "3 at 512 x 768", "hours", "GB"):
        assert expected in output


def test_dry_run_writes_nothing(dry_run_command, tmp_path):
    run_module(*dry_run_command)
    assert not (tmp_path / "run").exists()


def test_warm_step_costs_one_of_four_passes():
    half_warm_flops = estimate_step_flops(TrainingConfig(steps=100, warm_steps=50), KLEIN)
    assert half_warm_flops / estimate_step_flops(TrainingConfig(steps=100), KLEIN) == pytest.approx((1 + 4) / 2 / 4)


def test_step_flops_match_counted_training_pass():
    """Count a forward and a backward pass of Klein 4B's real shapes, with the LoRA, at 768 x 512."""
    config = TrainingConfig(checkpointing=False)
    transformer = build_meta_transformer("4b").requires_grad_(False)
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        add_lora(transformer, config.rank, config.targets)
        latents = torch.empty(1, 128, 32, 48, requires_grad=True)
        predict_velocity(transformer, torch.empty(1, 512, 7680), [latents], latents, torch.empty(())).sum().backward()
    expected = KLEIN.num_inference_steps * counter.get_total_flops()
    # The count is low, because the meta device's attention does not recompute its scores as a fused kernel does.
    assert expected <= estimate_step_flops(config, KLEIN) <= 1.1 * expected


def test_checkpointing_adds_one_forward_pass():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        latents = torch.empty(1, 128, 32, 48)
        predict_velocity(build_meta_transformer("4b"), torch.empty(1, 512, 7680), [latents], latents, torch.empty(()))
    plain, checkpointed = (estimate_step_flops(TrainingConfig(checkpointing=flag), KLEIN) for flag in (False, True))
    assert checkpointed - plain == pytest.approx(KLEIN.num_inference_steps * counter.get_total_flops(), rel=0.03)


def test_fp8_lowers_peak_memory_by_measured_weight_size():
    transformer = build_meta_transformer("4b").bfloat16()
    bf16_bytes = get_module_size_bytes(transformer)
    quantize_to_fp8(transformer)
    bf16, fp8 = (estimate_peak_gigabytes(TrainingConfig(precision=name), KLEIN) for name in ("bf16", "fp8"))
    assert bf16 - fp8 == pytest.approx((bf16_bytes - get_module_size_bytes(transformer)) / 1e9, rel=0.03)


def test_peak_memory_matches_traced_step():
    """Trace one pass of Klein 4B, its decoder and their backward pass, on tensors with no data, without DreamSim."""
    config = TrainingConfig(shared_steps=3)
    AcceleratorState._reset_state(reset_partial_state=True)
    backbone = build_meta_backbone(config)
    objective = Objective(TrainableLoraModel(backbone, config, create_accelerator(config)), RmseDistance(), config)
    weight_bytes = get_module_size_bytes(backbone.transformer) + get_module_size_bytes(backbone.vae)
    with FakeTensorMode(allow_non_fake_inputs=True):
        traced_gigabytes = (weight_bytes + trace_step_bytes(objective)) / 1e9
    assert estimate_peak_gigabytes(config, KLEIN) - FIXED_GIGABYTES == pytest.approx(traced_gigabytes, rel=0.05)


@pytest.mark.parametrize(("flops_per_second", "is_advised"), [(1e11, True), (1e14, False)])
def test_dry_run_advises_on_long_estimate(dry_run_command, capsys, monkeypatch, flops_per_second, is_advised):
    monkeypatch.setattr("training.lora.estimate.measure_flops_per_second", lambda _: flops_per_second)
    run_module(*dry_run_command)
    assert ("more than 12 hours" in capsys.readouterr().out) == is_advised
