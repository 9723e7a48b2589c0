"""Running the commands in this process, which saves importing torch for each."""

import re
import runpy
import sys
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import pytest
from accelerate.state import AcceleratorState

from tests.support.paths import REPOSITORY_ROOT
from unislider_core.backbones.loading import load_backbone
from unislider_core.pipeline import editor

SOURCE_IMAGE_PATH = REPOSITORY_ROOT / "photos/cat.jpg"
FAST_RENDER_FLAGS = ["--model", "miniature", "--megapixels", "0.012", "--distance", "rmse"]

_load_cached_backbone = cache(load_backbone)


def run_module(module, *arguments):
    AcceleratorState._reset_state(reset_partial_state=True)
    load = _load_shared_backbone if module == "unislider_core" else editor.load_backbone  # the trainer changes its own
    with patch.object(sys, "argv", [module, *map(str, arguments)]), patch.object(editor, "load_backbone", load):
        runpy.run_module(module, run_name="__main__")


def _load_shared_backbone(settings, model_manager):
    """Loading the miniature and encoding an instruction take as long as a render."""
    return (_load_cached_backbone if settings.model == "miniature" else load_backbone)(settings, model_manager)


def use_fast_defaults(monkeypatch):
    """Give a sample that passes no settings the size and the distance of `FAST_RENDER_FLAGS`."""
    resolve_settings = editor.Editor.resolve_settings
    monkeypatch.setattr(
        editor.Editor,
        "resolve_settings",
        lambda self, settings: resolve_settings(self, replace(settings, megapixels=0.012, distance="rmse")),
    )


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
