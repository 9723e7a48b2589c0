"""Commands in a new process with no network. They share one, because its imports take longer than they do."""

import json
import os
import subprocess
import sys

import pytest
from PIL import Image

from tests.support.commands import SOURCE_IMAGE_PATH
from tests.support.paths import REPOSITORY_ROOT
from unislider_core.distances.registry import load_distance

SCRIPT = """
import gc, json, os, pathlib, runpy, sys
gc.disable()  # collections during the imports, and at exit, take seconds
launch_path = sys.argv[1]
for name, arguments in json.loads(sys.argv[2]).items():
    print(f"<{name}>", file=sys.stderr)
    sys.argv[1:] = arguments
    try:
        runpy.run_path(launch_path, run_name="__main__")
    except SystemExit as exit:
        print(exit.code, file=sys.stderr)
    pathlib.Path(f"{name}.json").write_text(json.dumps(list(sys.modules)))
os._exit(0)
"""
RENDER = ["render", "photo.png", "Add fog", "--frames", "2"]
COMMANDS = {
    "doctor": ["doctor"],
    "missing": [*RENDER, "--out", "missing", "--model", "nobody/nothing"],
    "cached": [*RENDER, "--out", "cached", "--model", "miniature", "--megapixels", "0.01"],
}


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("offline")


@pytest.fixture(scope="module")
def stderr(working_directory, cpu_model_manager):
    load_distance("dinov2+cielab", cpu_model_manager)  # downloads the miniature's default distance
    Image.open(SOURCE_IMAGE_PATH).resize((90, 60)).save(working_directory / "photo.png")
    command = [sys.executable, "-I", "-c", SCRIPT, REPOSITORY_ROOT / "launch.py", json.dumps(COMMANDS)]
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    result = subprocess.run(
        command, cwd=working_directory, env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_doctor_imports_no_model_library(working_directory, stderr):
    modules = set(json.loads((working_directory / "doctor.json").read_bytes()))
    assert modules & {"torch", "diffusers", "transformers"} == {"torch"}


def test_missing_weights_are_one_line(stderr):
    (message,) = stderr.partition("<missing>\n")[2].partition("<cached>")[0].splitlines()
    assert "nobody/nothing" in message


def test_cached_weights_are_used(working_directory, stderr):
    assert (working_directory / "cached/slider.json").is_file(), stderr
