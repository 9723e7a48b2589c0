"""The project as it is packaged and linted."""

import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from pathspec import GitIgnoreSpec

from tests.support.paths import REPOSITORY_ROOT

PACKAGE_NAMES = ["nodes", "unislider_core", "training"]
FAST_FLAGS = "--model miniature --megapixels 0.004 --distance rmse"
# One process runs all commands, so that the libraries are imported once.
RUN_COMMANDS_SCRIPT = """
import runpy, shlex, sys
for sys.argv in map(shlex.split, sys.argv[1:]):
    runpy.run_module(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    """A copy of the source, under the name that the import contracts use."""
    directory = tmp_path_factory.mktemp("source") / "pack"
    for name in PACKAGE_NAMES:
        shutil.copytree(REPOSITORY_ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("__init__.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, directory)
    return directory


@pytest.fixture(scope="module")
def site_directory(source_directory, tmp_path_factory):
    """The extracted wheel."""
    directory = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", directory, source_directory]
    subprocess.run(command, check=True)
    zipfile.ZipFile(next(directory.glob("*.whl"))).extractall(directory / "site")
    return directory / "site"


def test_wheel_does_not_shadow_comfyui_nodes(site_directory):
    names = {path.name for path in site_directory.iterdir() if "dist-info" not in path.name}
    assert names == {"unislider_core", "training"}


def test_wheel_contains_every_data_file(site_directory):
    paths = (path for name in ("unislider_core", "training") for path in (REPOSITORY_ROOT / name).rglob("*"))
    names = [path.relative_to(REPOSITORY_ROOT) for path in paths if path.is_file() and path.suffix != ".pyc"]
    assert [name for name in names if not (site_directory / name).is_file()] == []


def test_wheel_renders_and_trains_outside_the_checkout(site_directory, tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(REPOSITORY_ROOT / "photos/cat.jpg", tmp_path / "photos")
    commands = [
        "unislider_core render photos/cat.jpg 'Add fog' --frames 2 --out slider",
        "training.train --data photos --instruction 'Add fog' --steps 1 --held-out 1 --out run",
    ]
    subprocess.run(
        [sys.executable, "-c", RUN_COMMANDS_SCRIPT, *(f"{command} {FAST_FLAGS}" for command in commands)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site_directory), "OMP_NUM_THREADS": "1"},
        check=True,
    )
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
def test_each_import_contract_can_fail(source_directory, file_name, line):
    path = source_directory / file_name
    path.write_text(f"{line}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    environment = os.environ | {"PYTHONPATH": str(source_directory.parent)}
    result = subprocess.run(command, cwd=source_directory, env=environment, capture_output=True, text=True, check=False)
    path.unlink()
    with suppress(FileNotFoundError):
        shutil.copy(REPOSITORY_ROOT / file_name, path)
    assert " kept, 1 broken" in result.stdout


def test_importing_the_api_imports_no_model_library():
    libraries = {"diffusers", "transformers", "peft", "dreamsim", "tyro"}
    code = f"import sys; from unislider_core import *; print(*{libraries} & set(sys.modules))"
    assert not subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()
