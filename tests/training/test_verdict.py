import shutil
from dataclasses import replace

import pytest
import torch

from tests.support.commands import SOURCE_IMAGE_PATH, run_module
from tests.support.trainers import make_train_command, make_trainer
from training.lora.arguments import load_config
from training.lora.config import TrainingConfig
from training.lora.validation import Validator, get_step_distance_name
from training.lora.verdict import format_verdict, get_verdict
from unislider_core import read_adapter
from unislider_core.adapters.adapter import AdapterMetadata, ValidationMetrics
from unislider_core.config.model_registry import MODELS

BASELINE = ValidationMetrics(0.05, 0.25, 0.0, 0.9, "cielab", pair_count=4, is_held_out=True)
GOOD = replace(BASELINE, progress_at_zero=0.1, rmse_to_diagonal=0.07, step_cv=0.3)


def make_metadata(metrics, step):
    verdict = get_verdict(metrics, BASELINE, step)
    return AdapterMetadata(trained_steps=step, verdict=verdict, validation=metrics, baseline_validation=BASELINE)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "good"),
        ({"step_cv": 2.0}, "good"),
        ({"progress_at_zero": 0.69}, "undertrained"),
        ({"rmse_to_diagonal": 0.25}, "uneven"),
        ({"reversal_rate": 0.2}, "uneven"),
    ],
)
def test_verdict_follows_metrics(overrides, expected):
    assert get_verdict(replace(GOOD, **overrides), BASELINE, step=2000) == expected


def test_short_uneven_run_is_undertrained():
    assert get_verdict(replace(GOOD, reversal_rate=0.2), BASELINE, step=20) == "undertrained"


@pytest.mark.parametrize(("progress_at_zero", "expected"), [(0.72, "good"), (0.85, "undertrained")])
def test_verdict_discounts_reconstruction_error(progress_at_zero, expected):
    metrics = replace(GOOD, progress_at_zero=progress_at_zero, rmse_to_diagonal=0.39)
    assert get_verdict(metrics, replace(BASELINE, progress_at_zero=0.7), step=2000) == expected


@pytest.mark.parametrize(
    ("progress_at_zero", "step", "total_steps", "expected"),
    [
        (0.1, 2000, 2000, "render a slider"),
        (0.9, 500, 2000, "continue to step 2000"),
        (0.9, 20, 20, "--steps 2000"),
        (0.4, 2000, 2000, "--steps 4000"),
        (0.9, 2000, 2000, "--learning-rate 0.0003"),
    ],
)
def test_verdict_names_next_action(progress_at_zero, step, total_steps, expected):
    metadata = make_metadata(replace(GOOD, progress_at_zero=progress_at_zero), step)
    assert expected in format_verdict(metadata, TrainingConfig(steps=total_steps))


@pytest.mark.parametrize("name", ["dreamsim", "lpips", "cielab", "dreamsim+cielab", "my_module:MyDistance"])
def test_step_distance_is_not_used_in_training(name):
    assert get_step_distance_name(name) not in name.split("+")


def test_validation_at_step_0_equals_rendered_validation(make_tiny_trainer):
    trainer = make_tiny_trainer(shared_steps=3)
    validator = Validator(trainer.dataset, trainer.sampler)
    expected = validator.validate(step=1).metrics  # renders every strength, with the initial weights
    assert validator.validate(step=0).metrics == replace(expected, step_cv=None)


def test_baseline_ignores_adapter(make_tiny_trainer):
    trainer = make_tiny_trainer()
    expected = Validator(trainer.dataset, trainer.sampler).baseline_metrics
    for parameter in trainer.lora_model.parameters.values():
        torch.nn.init.normal_(parameter)
    trainer.lora_model.set_strength(0)
    assert Validator(trainer.dataset, trainer.sampler).baseline_metrics == expected


def test_edit_below_reconstruction_error_gets_no_verdict(dataset_directory, tmp_path, capsys, monkeypatch):
    def denoise_to_source(lora_model, context, *_):
        return context.source_latents + 0 * sum(parameter.sum() for parameter in lora_model.parameters.values())

    monkeypatch.setattr("training.lora.model.TrainableLoraModel.denoise", denoise_to_source)
    run_module(*make_train_command(dataset_directory, tmp_path, "--steps", 1))
    assert read_adapter(tmp_path / "adapter.safetensors").metadata.verdict is None
    assert "No verdict" in capsys.readouterr().out


def test_shipped_adapter_is_good_on_held_out_photo(tmp_path):
    """Validate its weights again, under a distance that it was not trained on."""
    shutil.copy(SOURCE_IMAGE_PATH, tmp_path)
    (tmp_path / "cat.txt").write_text("Make it night\nAdd fog")
    adapter = read_adapter(MODELS["miniature"].adapter)
    config = replace(
        load_config(None, "miniature"), megapixels=0.012, distance="rmse", held_out=1, warm_steps=0, pull=0
    )
    trainer = make_trainer(config, tmp_path, tmp_path / "run")
    validator = Validator(trainer.dataset, trainer.sampler)

    def measure_verdict(step):
        metrics = validator.validate(step).metrics
        return get_verdict(metrics, validator.baseline_metrics, adapter.metadata.trained_steps)

    assert measure_verdict(step=0) == "undertrained"
    for name, weights in trainer.lora_model.get_lora_weights().items():
        for parameter, shipped in zip(weights, adapter.layers[name.replace(".", "_")], strict=True):
            parameter.data.copy_(shipped)
    assert measure_verdict(step=1) == adapter.metadata.verdict == "good"
