"""Stored runs. Those in tests/data/formats were written by version 0.1.0."""

import json
import shutil

import pytest
import torch

from tests.support.commands import run_failing_command, run_module
from tests.support.paths import REPOSITORY_ROOT
from training.lora.arguments import CONFIG_DIRECTORY, get_output_directory, parse_arguments
from unislider_core import read_adapter
from unislider_core.storage.safetensors_io import read_tensors, write_tensors

FORMATS_DIRECTORY = REPOSITORY_ROOT / "tests/data/formats"


@pytest.fixture
def run_directory(tmp_path, monkeypatch):
    """A run of the miniature's preset that stopped at step 1. The preset has changed since."""
    config_directory = shutil.copytree(CONFIG_DIRECTORY, tmp_path / "configs")
    (config_directory / "miniature.toml").write_text("steps = 9\nwarm_steps = 0\npull = 0.5\nlearning_rate = 0.1")
    monkeypatch.setattr("training.lora.arguments.CONFIG_DIRECTORY", config_directory)
    return shutil.copytree(FORMATS_DIRECTORY / "stopped-run-v1", tmp_path / "stored") / "run"


@pytest.fixture
def command(run_directory, cache_directory):
    """The command that continues the run for one step."""
    flags = ["--data", run_directory.with_name("data"), "--out", run_directory, "--cache", cache_directory]
    return ["training.train", *flags, "--hours", 1e-6]


def read_record(run_directory):
    return json.loads((run_directory / "run.json").read_bytes())


@pytest.mark.parametrize("flags", [[], ["--model", "miniature", "--config", "miniature", "--rank", 1]])
def test_stored_settings_override_changed_preset(command, run_directory, flags):
    expected = {name: value for name, value in read_record(run_directory).items() if name not in ("data", "batch")}
    assert parse_arguments(list(map(str, [*command[1:], *flags]))).settings.serialize().items() >= expected.items()


def test_stored_run_resumes_with_more_steps_under_decay(command, run_directory):
    expected = read_record(run_directory) | {"decay": "True", "steps": "3000", "format_version": 1}
    run_module(*command, "--steps", 3000)
    assert read_adapter(run_directory / "adapter.safetensors").metadata.trained_steps == 2
    assert read_record(run_directory).items() >= expected.items()


@pytest.mark.parametrize("flags", [["--rank", 4], ["--config", "rank-4"]])
def test_stored_run_rejects_conflicting_setting(command, flags):
    assert "rank 1, got 4" in run_failing_command(*command, *flags)


def test_version_1_checkpoint_restores_training_state(make_tiny_trainer, tmp_path):
    shutil.copytree(FORMATS_DIRECTORY / "run-v1", tmp_path, dirs_exist_ok=True)
    trainer = make_tiny_trainer(rank=1, targets=("to_v",), checkpointing=False, shared_steps=3)
    trainer.prepare()
    (expected,) = read_adapter(tmp_path / "adapter.safetensors").layers.values()
    (actual,) = trainer.lora_model.get_lora_weights().values()
    assert torch.equal(actual.up, expected.up)
    assert [float(state["step"]) for state in trainer.optimizer.state.values()] == [2, 2]


@pytest.fixture
def finished_command(command, run_directory):
    """The command of the stored run with one step in total, after its checkpoint was deleted."""
    (run_directory / "checkpoint.safetensors").unlink()
    return [*command, "--steps", 1]


def test_finished_run_keeps_its_record(finished_command, run_directory, capsys):
    expected = read_record(run_directory)
    run_module(*finished_command)
    assert "This run is finished" in capsys.readouterr().out
    assert read_record(run_directory) == expected


def test_finished_run_rejects_other_rank(finished_command):
    assert "rank 1, got 4" in run_failing_command(*finished_command, "--rank", 4)


def test_finished_run_rejects_other_data(finished_command, dataset_directory):
    assert "other photos or instructions" in run_failing_command(*finished_command, "--data", dataset_directory)


def test_run_without_checkpoint_cannot_continue(finished_command):
    assert "checkpoint.safetensors is missing" in run_failing_command(*finished_command, "--steps", 2)


def test_second_process_cannot_share_directory(command, run_directory):
    with get_output_directory(run_directory).lock({}):
        assert "in use by another run" in run_failing_command(*command)


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"batch": 2, "rank',
        "[]",
        '{"long_side": "768"}',
        '{"batch": "two", "targets": "(\'to_v\',)"}',
        '{"batch": 2, "targets": "("}',
        '{"batch": 2, "targets": "(\'to_v\',)", "rank": "x"}',
        '{"batch": 2, "format_version": 2}',
    ],
)
def test_invalid_record_is_reported(command, run_directory, text):
    (run_directory / "run.json").write_text(text)
    assert "run.json" in run_failing_command(*command)
    assert (run_directory / "run.json").read_text() == text


@pytest.mark.parametrize("damage", ["truncated", "no header", "missing tensor", "wrong shape", "nan"])
def test_invalid_checkpoint_is_reported(command, run_directory, damage):
    path = run_directory / "checkpoint.safetensors"
    tensors, metadata = read_tensors(path)
    key = next(key for key in tensors if key.startswith("exp_avg/"))
    tensor = tensors.pop(key)
    replacements = {"missing tensor": {}, "wrong shape": {key: torch.zeros(3)}, "nan": {key: tensor * torch.nan}}
    write_tensors(path, tensors | replacements.get(damage, {key: tensor}), None if damage == "no header" else metadata)
    if damage == "truncated":
        path.write_bytes(path.read_bytes()[:-100])
    assert f"Invalid checkpoint {path}" in run_failing_command(*command)
