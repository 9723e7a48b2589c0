import pytest
from PIL import Image

from tests.support.commands import run_module
from training.lora.config import TrainingConfig
from training.lora.estimate import estimate_peak_gigabytes, estimate_step_flops
from unislider_core.config.model_registry import MODELS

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


def test_step_flops_match_counted_forward_pass():
    forward_flops = 26.0e12  # Klein 4B at 768 x 512, by torch's FlopCounterMode
    assert estimate_step_flops(TrainingConfig(), KLEIN) == pytest.approx(4 * 3.3 * forward_flops, rel=0.03)


def test_peak_memory_matches_traced_step():
    assert estimate_peak_gigabytes(TrainingConfig(), KLEIN) == pytest.approx(14.2, rel=0.05)


@pytest.mark.parametrize(("flops_per_second", "is_advised"), [(1e11, True), (1e14, False)])
def test_dry_run_advises_on_long_estimate(dry_run_command, capsys, monkeypatch, flops_per_second, is_advised):
    monkeypatch.setattr("training.lora.estimate.measure_flops_per_second", lambda _: flops_per_second)
    run_module(*dry_run_command)
    assert ("more than 12 hours" in capsys.readouterr().out) == is_advised
