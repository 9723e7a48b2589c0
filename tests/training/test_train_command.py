import errno
import io
import os
import re
import shutil
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from tests.support.commands import run_failing_command, run_module
from tests.support.trainers import make_train_command, make_trainer
from training.lora.arguments import CONFIG_DIRECTORY, load_config
from training.lora.checkpoint import CheckpointManager
from unislider_core import read_adapter
from unislider_core.distances.registry import DISTANCES
from unislider_core.model_manager import get_default_model_manager


@pytest.fixture
def command(dataset_directory, cache_directory, tmp_path):
    return make_train_command(dataset_directory, tmp_path / "run", "--steps", 2, "--cache", cache_directory)


@pytest.fixture(scope="module")
def finished_run(dataset_directory, cache_directory, tmp_path_factory):
    """The directory and the piped output of a run of 20 steps."""
    directory = tmp_path_factory.mktemp("finished") / "run"
    flags = ["--steps", 20, "--warm-steps", 20, "--shared-steps", 0, "--preview-every", 15]
    with redirect_stdout(io.StringIO()) as output:
        run_module(*make_train_command(dataset_directory, directory, *flags, "--cache", cache_directory))
    return SimpleNamespace(directory=directory, output=output.getvalue())


def test_adapter_records_training_settings(finished_run):
    metadata = read_adapter(finished_run.directory / "adapter.safetensors").metadata
    expected = {"trained_steps": 20, "backbone": "miniature", "distance": "rmse", "megapixels": 0.004}
    assert {name: getattr(metadata, name) for name in expected} == expected
    assert metadata.mean_curve[-1] == pytest.approx(1, abs=0.01)


def test_20_step_run_is_undertrained(finished_run):
    metadata = read_adapter(finished_run.directory / "adapter.safetensors").metadata
    assert metadata.verdict == "undertrained"
    assert metadata.validation.progress_at_zero > metadata.baseline_validation.progress_at_zero
    assert re.search(r"none is held out.*no adapter.*Verdict: undertrained.*Next:", finished_run.output, re.DOTALL)


def test_run_writes_previews(finished_run):
    preview_names = {path.name for path in finished_run.directory.glob("previews/000020*")}
    assert preview_names == {"000020-strips.png", "000020-curves.png"}
    assert list(finished_run.directory.glob("logs/events*"))


def test_run_inside_data_directory_continues_and_keeps_adapters(command, dataset_directory, tmp_path, monkeypatch):
    shutil.copy(dataset_directory / "coffee.png", tmp_path)
    (tmp_path / "loras").mkdir()
    monkeypatch.setattr(get_default_model_manager(), "models_directory", tmp_path)
    command += ["--data", tmp_path, "--instruction", "Add fog"]
    run_module(*command, "--hours", 1e-6)
    run_module(*command)
    steps = {path.stem: read_adapter(path).metadata.trained_steps for path in tmp_path.glob("*/[au]*.safetensors")}
    assert steps == {"adapter-1": 1, "adapter": 2, "unislider-run": 1, "unislider-run-2": 2}


def test_train_rejects_non_empty_output_directory(command, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/notes.md").touch()
    assert str(tmp_path / "run") in run_failing_command(*command)
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["notes.md"]


def test_nan_stops_run_without_saving_it(command, tmp_path):
    own_cache = ["--cache", tmp_path / "cache"]
    message = run_failing_command(*command, "--steps", 9, "--save-every", 1, "--learning-rate", 1e30, *own_cache)
    assert "--learning-rate" in message
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "run/checkpoint.safetensors").values())
    assert not (tmp_path / "run/adapter.safetensors").exists()


def test_trial_step_reports_out_of_memory_before_encoding_all_prompts(command, tmp_path, monkeypatch):
    def raise_out_of_memory(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.Tensor, "backward", raise_out_of_memory)
    assert "--precision fp8" in run_failing_command(*command, "--cache", tmp_path / "cache")
    assert len(list(tmp_path.glob("cache/text-*"))) == 1


def test_full_disk_preserves_previous_checkpoint(make_tiny_trainer, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    trainer = make_tiny_trainer()
    trainer.checkpoint_manager.save_checkpoint(1, trainer.lora_model.parameters, trainer.optimizer)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        trainer.checkpoint_manager.save_checkpoint(2, trainer.lora_model.parameters, trainer.optimizer)
    assert trainer.checkpoint_manager.get_saved_step() == 1
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.safetensors"]


MODEL_ONLY_CONFIGS = {"firered", "qwen-edit"}  # test_config.py covers these, and core/test_qwen.py trains that family


@pytest.mark.parametrize("name", sorted({path.stem for path in CONFIG_DIRECTORY.glob("*.toml")} - MODEL_ONLY_CONFIGS))
def test_bundled_config_trains(dataset_directory, cache_directory, tmp_path, name, monkeypatch, small_clip):
    monkeypatch.setitem(DISTANCES, "clip", lambda _: small_clip)
    monkeypatch.setattr("unislider_core.distances.lpips.normalize_to_224", lambda images: images)  # 12 times as fast
    config = replace(load_config(Path(name), "miniature"), megapixels=0.004, warm_steps=0, pull=0, accumulation=1)
    if not name.startswith("distance"):
        config = replace(config, distance="rmse")
    trainer = make_trainer(config, dataset_directory, tmp_path, cache_directory)
    assert trainer.train_step() > 0
    assert any(layer.up.any() for layer in trainer.lora_model.get_lora_weights().values())


@pytest.mark.parametrize(("precision", "expected"), [("auto", "no"), ("fp32", "no"), ("bf16", "bf16")])
def test_fp32_model_disables_mixed_precision(make_tiny_trainer, precision, expected):
    trainer = make_tiny_trainer(precision=precision, mixed_precision=True)
    assert trainer.accelerator.mixed_precision == expected


def test_piped_run_prints_progress_lines(finished_run):
    line_starts = re.findall(r"^step \d+(?:/20: loss \d| validation)", finished_run.output, re.MULTILINE)
    assert [start.partition(":")[0] for start in line_starts] == [
        "step 0 validation",
        "step 1/20",
        "step 10/20",
        "step 15 validation",
        "step 20/20",
        "step 20 validation",
    ]


def test_locked_checkpoint_does_not_stop_run(command, tmp_path, monkeypatch, caplog):
    save_checkpoint = CheckpointManager.save_checkpoint

    def fail_at_step_1(manager, step, *arguments):
        if step == 1:
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        save_checkpoint(manager, step, *arguments)

    monkeypatch.setattr(CheckpointManager, "save_checkpoint", fail_at_step_1)
    run_module(*command, "--save-every", 1)
    assert CheckpointManager(tmp_path / "run").get_saved_step() == 2
    assert "Skipped the checkpoint at step 1" in caplog.text
