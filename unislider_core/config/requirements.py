"""Checks of the installed packages against pyproject.toml. It imports only the standard library."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

PACK_DIRECTORY = Path(__file__).parents[2]
# pip installs the latest version of a new package, and upgrades these to suit it unless they are pinned.
HOST_PACKAGES = ("torch", "torchvision", "transformers", "huggingface-hub", "numpy", "pillow", "protobuf")


@dataclass(frozen=True)
class Requirement:
    text: str  # such as "tyro>=1.0"
    name: str
    min_version: str

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        min_version = re.search(r">=([\d.]+)", text)
        return cls(text, re.split(r"[^\w.-]", text)[0], min_version[1] if min_version else "0")

    def is_satisfied(self) -> bool:
        installed = get_installed_version(self.name)
        return installed is not None and _parse_version(installed) >= _parse_version(self.min_version)


def list_requirements() -> list[Requirement]:
    """Return the dependencies in the clone's pyproject.toml, else those of the installed distribution."""
    if (PACK_DIRECTORY / "launch.py").is_file():
        texts = tomllib.loads((PACK_DIRECTORY / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    else:
        texts = [text for text in metadata.requires("unislider") or [] if "extra ==" not in text]
    return [Requirement.parse(text) for text in texts]


def get_project_version() -> str | None:
    """Return the version in the clone's pyproject.toml, else that of the installed distribution."""
    if (PACK_DIRECTORY / "launch.py").is_file():
        return tomllib.loads((PACK_DIRECTORY / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    return get_installed_version("unislider")


def get_installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def describe_installation(requirements: Iterable[Requirement]) -> str:
    """Return the steps that install `requirements`. An installed torch is left to the user: PyPI's may lack CUDA."""
    steps = []
    pip_requirements = []
    for requirement in requirements:
        if requirement.name in ("torch", "torchvision") and get_installed_version(requirement.name):
            steps.append(f"Update to {requirement.text} with ComfyUI's updater, or as pytorch.org describes.")
        else:
            pip_requirements.append(requirement.text)
    if pip_requirements:
        steps.append(f"Run:\n{get_install_command(pip_requirements)}")
    return " ".join(steps)


def get_install_command(requirements: Iterable[str]) -> str:
    """Return the shell command that installs `requirements` into this Python, and keeps its other HOST_PACKAGES."""
    requested = {Requirement.parse(text).name: text for text in requirements}
    pins = [
        f"{name}=={version}"
        for name in HOST_PACKAGES
        if name not in requested and (version := get_installed_version(name))
    ]
    python = subprocess.list2cmdline([sys.executable]) if os.name == "nt" else shlex.quote(sys.executable)
    return " ".join([python, "-m pip install", *(f'"{text}"' for text in (*requested.values(), *pins))])


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])
