"""Running the commands in this process, which saves importing torch for each."""

import re
import runpy
import sys
from unittest.mock import patch

import pytest
from accelerate.state import AcceleratorState

from tests.support.paths import REPOSITORY_ROOT

SOURCE_IMAGE_PATH = REPOSITORY_ROOT / "photos/cat.jpg"
FAST_RENDER_FLAGS = ["--model", "miniature", "--megapixels", "0.012", "--distance", "rmse"]


def run_module(module, *arguments):
    AcceleratorState._reset_state(reset_partial_state=True)
    with patch.object(sys, "argv", [module, *map(str, arguments)]):
        runpy.run_module(module, run_name="__main__")


def run_failing_command(module, *arguments):
    """Return the error message of a command that is expected to fail."""
    with pytest.raises(SystemExit) as exit_info:
        run_module(module, *arguments)
    assert exit_info.value.code.startswith("error: ")
    return exit_info.value.code


def read_files(directory):
    """Return the contents of all files under `directory`, by relative path."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def read_python_samples(path):
    """Return the Python blocks of the Markdown file at `path`, which is relative to the repository."""
    return re.findall(r"```python\n(.+?)```", (REPOSITORY_ROOT / path).read_text("utf-8"), re.DOTALL)
