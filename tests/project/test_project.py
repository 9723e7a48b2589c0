"""The project as it is packaged and linted."""

import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from pathspec import GitIgnoreSpec

from tests.support.forks import check_api_does_not_import, run_installed_commands, wait_for_exit_code
from tests.support.paths import REPOSITORY_ROOT

PACKAGE_NAMES = ["nodes", "unislider_core", "training"]
FAST_FLAGS = "--model miniature --megapixels 0.004 --distance rmse"
ILLEGAL_IMPORTS = [  # a file, a line to add to it, and what the linter reports
    ("unislider_core/storage/files.py", "from ...nodes import inputs", "storage.files -> pack.nodes.inputs"),
    ("nodes/inputs.py", "import unislider_core", "nodes.inputs -> unislider_core"),
    ("training/vlm.py", "import comfy", "training.vlm -> comfy"),
    ("unislider_core/placement/curve.py", "import torch", "placement.curve -> torch"),
    ("unislider_core/storage/hub.py", "from ..pipeline import editor", "hub -> pack.unislider_core.pipeline.editor"),
    ("unislider_core/unlisted.py", "", "- pack.unislider_core.unlisted"),
]


def copy_source(directory, *ignored_patterns):
    ignore = shutil.ignore_patterns("__pycache__", *ignored_patterns)
    for name in PACKAGE_NAMES:
        shutil.copytree(REPOSITORY_ROOT / name, directory / name, ignore=ignore)
    for name in ("__init__.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, directory)
    return directory


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The extracted wheel."""
    directory = tmp_path_factory.mktemp("wheel")
    code = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, directory], cwd=copy_source(directory / "source"), check=True)
    zipfile.ZipFile(next(directory.glob("*.whl"))).extractall(directory / "site")
    return directory / "site"


def test_wheel_does_not_shadow_comfyui_nodes(site_directory):
    names = {path.name for path in site_directory.iterdir() if "dist-info" not in path.name}
    assert names == {"unislider_core", "training"}


def test_wheel_contains_every_data_file(site_directory):
    paths = (path for name in ("unislider_core", "training") for path in (REPOSITORY_ROOT / name).rglob("*"))
    names = [path.relative_to(REPOSITORY_ROOT) for path in paths if path.is_file() and path.suffix != ".pyc"]
    assert [name for name in names if not (site_directory / name).is_file()] == []


def test_wheel_renders_and_trains_outside_the_checkout(site_directory, start_fork, tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(REPOSITORY_ROOT / "photos/cat.jpg", tmp_path / "photos")
    commands = [
        "unislider_core render photos/cat.jpg 'Add fog' --frames 2 --out slider",
        "training.train --data photos --instruction 'Add fog' --steps 1 --held-out 1 --shared-steps 3 --out run",
    ]
    commands = [shlex.split(f"{command} {FAST_FLAGS}") for command in commands]
    assert wait_for_exit_code(start_fork(run_installed_commands, site_directory, tmp_path, commands)) == 0
    assert (tmp_path / "slider/index.html").is_file()
    assert (tmp_path / "run/adapter.safetensors").is_file()


def test_registry_archive_omits_only_development_files():
    ignored = GitIgnoreSpec.from_lines((REPOSITORY_ROOT / ".comfyignore").read_text().splitlines())
    runtime_names = [*PACKAGE_NAMES, "docs", "example_workflows", "photos"]
    paths = [
        path.relative_to(REPOSITORY_ROOT) for name in runtime_names for path in (REPOSITORY_ROOT / name).rglob("*")
    ]
    paths += ["__init__.py", "launch.py", "pyproject.toml", "requirements.txt", "LICENSE", "tests/conftest.py"]
    assert list(ignored.match_files(paths)) == ["tests/conftest.py"]


def test_each_import_contract_can_fail(tmp_path):
    directory = copy_source(tmp_path / "pack", "*.safetensors")  # the name that the contracts use
    for file_name, line, _ in ILLEGAL_IMPORTS:
        (directory / file_name).write_text(f"{line}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "COLUMNS": "200"}
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    assert "Contracts: 0 kept" in result.stdout
    assert [expected for *_, expected in ILLEGAL_IMPORTS if expected not in result.stdout] == []


def test_importing_the_api_imports_no_model_library(start_fork):
    libraries = {"diffusers", "transformers", "peft", "dreamsim", "tyro"}
    assert wait_for_exit_code(start_fork(check_api_does_not_import, libraries)) == 0
