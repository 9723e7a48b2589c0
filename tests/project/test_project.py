"""The project as it is packaged and linted."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from pathspec import GitIgnoreSpec

from tests.support.paths import REPOSITORY_ROOT

PACKAGE_NAMES = ["nodes", "unislider_core", "training"]
FAST_FLAGS = ["--model", "miniature", "--megapixels", "0.004", "--distance", "rmse"]


def copy_source(directory):
    for name in PACKAGE_NAMES:
        shutil.copytree(REPOSITORY_ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("__init__.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, directory)
    return directory


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The extracted wheel."""
    directory = tmp_path_factory.mktemp("wheel")
    source = copy_source(directory / "source")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", directory, source], check=True)
    zipfile.ZipFile(next(directory.glob("*.whl"))).extractall(directory / "site")
    return directory / "site"


def test_wheel_does_not_shadow_comfyui_nodes(site_directory):
    names = {path.name for path in site_directory.iterdir() if "dist-info" not in path.name}
    assert names == {"unislider_core", "training"}


def test_wheel_contains_every_data_file(site_directory):
    paths = (path for name in ("unislider_core", "training") for path in (REPOSITORY_ROOT / name).rglob("*"))
    names = [path.relative_to(REPOSITORY_ROOT) for path in paths if path.is_file() and path.suffix != ".pyc"]
    assert [name for name in names if not (site_directory / name).is_file()] == []


@pytest.mark.parametrize(
    ("arguments", "expected_path"),
    [
        (["unislider_core", "render", "photos/cat.jpg", "Add fog", "--frames", "2"], "index.html"),
        (
            ["training.train", "--data", "photos", "--starter-instructions", "--steps", "1", "--held-out", "1"],
            "adapter.safetensors",
        ),
    ],
    ids=["render", "train"],
)
def test_wheel_runs_outside_the_checkout(site_directory, tmp_path, arguments, expected_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(REPOSITORY_ROOT / "photos/cat.jpg", tmp_path / "photos")
    environment = os.environ | {"PYTHONPATH": str(site_directory), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", *arguments, "--out", "output", *FAST_FLAGS]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "output" / expected_path).is_file()


def test_registry_archive_omits_only_development_files():
    ignored = GitIgnoreSpec.from_lines((REPOSITORY_ROOT / ".comfyignore").read_text().splitlines())
    runtime_names = [*PACKAGE_NAMES, "docs", "example_workflows", "photos"]
    paths = [
        path.relative_to(REPOSITORY_ROOT) for name in runtime_names for path in (REPOSITORY_ROOT / name).rglob("*")
    ]
    paths += ["__init__.py", "launch.py", "pyproject.toml", "requirements.txt", "LICENSE", "tests/conftest.py"]
    assert list(ignored.match_files(paths)) == ["tests/conftest.py"]


@pytest.mark.parametrize(
    ("file_name", "line"),
    [
        ("unislider_core/sampling/euler.py", "from ...nodes import inputs"),
        ("nodes/inputs.py", "import unislider_core"),
        ("training/vlm.py", "import comfy"),
        ("unislider_core/placement/curve.py", "import torch"),
        ("unislider_core/sampling/euler.py", "from ..pipeline import editor"),
        ("unislider_core/unlisted.py", ""),
    ],
)
def test_each_import_contract_can_fail(tmp_path, file_name, line):
    pack = copy_source(tmp_path / "pack")
    (pack / file_name).write_text(f"{line}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(
        command, cwd=pack, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True, check=False
    )
    assert "4 kept, 1 broken" in result.stdout


def test_importing_the_api_imports_no_model_library():
    libraries = {"diffusers", "transformers", "peft", "dreamsim", "tyro"}
    code = f"import sys; from unislider_core import *; print(*{libraries} & set(sys.modules))"
    assert not subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()
