"""launch.py, in the Pythons that ComfyUI users have."""

import os
import runpy
import subprocess
import sys
from importlib import metadata

import pytest

from tests.support.paths import REPOSITORY_ROOT
from unislider_core.config import requirements

LAUNCH_PATH = REPOSITORY_ROOT / "launch.py"


def run_launch(*arguments, python_flags=("-I", "-S"), **options):
    """-I keeps the script's directory off sys.path, as Windows portable does, and -S hides all installed packages."""
    command = [sys.executable, *python_flags, LAUNCH_PATH, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_doctor_runs_without_any_installed_package():
    result = run_launch("doctor")
    assert result.returncode == 0, result.stderr
    assert "diffusers is missing" in result.stdout
    assert f"{sys.executable} -m pip install " in result.stdout


@pytest.mark.parametrize("command", ["render", "train"])
def test_missing_requirements_print_the_install_command(command):
    result = run_launch(command)
    assert result.returncode == 1
    assert '"tyro>=1.0"' in result.stderr.splitlines()[-1]


def test_install_command_names_only_missing_packages_and_pins_the_hosts(monkeypatch):
    get_version = requirements.get_installed_version
    missing = ("tyro", "tensorboard", "pillow-heif")
    monkeypatch.setattr(
        requirements, "get_installed_version", lambda name: None if name in missing else get_version(name)
    )
    with pytest.raises(SystemExit) as raised:
        runpy.run_path(LAUNCH_PATH)["check_requirements"]("render")
    arguments = raised.value.code.partition(" -m pip install ")[2].replace('"', "").split()
    assert [argument for argument in arguments if "==" not in argument] == ["tyro>=1.0"]
    assert f"pillow=={metadata.version('pillow')}" in arguments


def test_install_command_never_replaces_an_installed_torch(monkeypatch):
    monkeypatch.setattr(requirements, "get_installed_version", {"torch": "2.5.1+cu124"}.get)
    steps = requirements.describe_installation(map(requirements.Requirement.parse, ["torch>=2.7", "tyro>=1.0"]))
    assert steps.startswith("Update to torch>=2.7")
    assert steps.endswith('pip install "tyro>=1.0" "torch==2.5.1+cu124"')


@pytest.mark.parametrize(
    ("version", "expected"), [("4.50.3", False), ("4.51", True), ("4.100.0.dev0", True), ("5.0.0+cu130", True)]
)
def test_installed_version_is_compared_with_the_lower_bound(monkeypatch, version, expected):
    monkeypatch.setattr(requirements, "get_installed_version", lambda _: version)
    assert requirements.Requirement.parse("transformers>=4.51").is_satisfied() == expected


@pytest.mark.parametrize("arguments", [[], ["--help"], ["trian"]])
def test_usage_lists_every_command(arguments):
    result = run_launch(*arguments)
    listed = {line.split()[0] for line in (result.stdout + result.stderr).splitlines() if line.startswith("  ")}
    assert listed == {"render", "morph", "pick", "animate", "doctor", "train", "curate", "evaluate"}


def test_train_ignores_an_installed_package_named_training(tmp_path):
    (tmp_path / "training").mkdir()
    for name in ("__init__.py", "train.py"):  # as in open-clip-torch 2.24
        (tmp_path / "training" / name).touch()
    result = run_launch("train", "--help", python_flags=("-P",), env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert "--starter-instructions" in result.stdout
