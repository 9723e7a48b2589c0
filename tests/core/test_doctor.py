import shlex

import pytest
import torch
from PIL import Image

from tests.support.commands import SOURCE_IMAGE_PATH, run_module
from tests.support.small_models import MINIATURE_MODEL_DIRECTORY
from tests.support.sparse_files import write_klein_files


@pytest.fixture
def run_doctor(tmp_path, monkeypatch, capsys):
    def run():
        monkeypatch.setenv("UNISLIDER_MODELS", str(tmp_path))
        run_module("unislider_core", "doctor")
        return capsys.readouterr().out

    return run


def test_doctor_lists_installed_versions(run_doctor):
    report = run_doctor()
    assert f"torch {torch.__version__.partition('+')[0]}" in report
    assert "pip install" not in report


def test_doctor_lists_model_paths_and_download_sizes(run_doctor):
    report = run_doctor()
    assert f"miniature: {MINIATURE_MODEL_DIRECTORY}" in report
    assert "dreamsim: not downloaded. Its first use downloads about 1.5 GB" in report


def test_doctor_ends_with_a_command_that_runs(run_doctor, tmp_path, monkeypatch):
    monkeypatch.setattr("unislider_core.storage.hub.find_cached_snapshot", lambda *_: None)
    program, *arguments = shlex.split(run_doctor().splitlines()[-1])
    monkeypatch.undo()
    monkeypatch.chdir(tmp_path)
    Image.open(SOURCE_IMAGE_PATH).resize((90, 60)).save("photo.jpg")
    run_module("unislider_core", *arguments, "--frames", 2, "--megapixels", 0.012, "--distance", "rmse")
    assert program == "unislider"
    assert (tmp_path / "night/index.html").is_file()


def test_doctor_reports_truncated_dreamsim_file(run_doctor, tmp_path):
    path = tmp_path / "dreamsim/clip_vitb16_pretrain.pth.tar"
    path.parent.mkdir()
    torch.save({"weight": torch.ones(1024)}, path)
    path.write_bytes(path.read_bytes()[:2000])
    assert f"truncated or corrupt in {path.parent}: {path.name}" in run_doctor()


def test_doctor_recommends_only_files_that_run_correctly(run_doctor, tmp_path):
    usable_path = write_klein_files(tmp_path, "renamed.safetensors")
    for name in ("flux-2-klein-base-4b-fp8.safetensors", "flux-2-klein-9b-kv-fp8.safetensors"):
        write_klein_files(tmp_path, name)
    recommendations = [line.strip() for line in run_doctor().splitlines() if "use --model" in line]
    assert recommendations == [
        f'klein-4b, with qwen_3_4b.safetensors and flux2-vae.safetensors: use --model "{usable_path}"'
    ]
