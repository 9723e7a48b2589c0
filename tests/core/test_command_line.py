"""What every subcommand shares: start-up without torch, warnings, and console encoding."""

import io
import json
import logging
import re
import subprocess
import sys
import warnings

import pytest

import unislider_core
from tests.support.commands import SOURCE_IMAGE_PATH, run_module
from tests.support.paths import REPOSITORY_ROOT
from unislider_core.cli.error_handling import run_command

SCRIPT = """
import contextlib, io, json, runpy, sys
for module, *arguments in json.loads(sys.argv[1]):
    sys.argv[1:] = arguments
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
        try:
            runpy.run_module(module, run_name="__main__")
        except SystemExit as exit:
            print(exit.code)
    print(json.dumps([output.getvalue(), "torch" in sys.modules]))
"""
QUICK_COMMANDS = [
    (["unislider_core", "render", "--help-all"], "png,jpeg,tiff,webp}"),
    (["unislider_core", "render", SOURCE_IMAGE_PATH, "Add fog", "--out", "out", "--value", "60"], "60% is 0.6"),
    (["unislider_core", "render", SOURCE_IMAGE_PATH, "Add fog", "--out", "out", "--axis", "velocty"], "velocity"),
    (["unislider_core", "render", "missing.jpg", "Add fog", "--out", "out"], "missing.jpg does not exist"),
    (["unislider_core", "pick", "missing", "--value", "0.5", "--out", "a.png"], "missing does not exist"),
    (["unislider_core", "morph", "photos", SOURCE_IMAGE_PATH, "--out", "out"], "photos is a directory"),
    (["unislider_core", "animate", "photos", "--out", "a.avi"], ".mp4, .gif, .webp"),
    (["training.train", "--help"], "--learning-rate"),
    (["training.train", "--data", "missing", "--out", "out"], "missing does not exist"),
    (["training.evaluate", "--help"], "--judge-every"),
    (["training.evaluate", "--data", "missing", "--out", "out"], "missing does not exist"),
    (["training.curate", "--help"], "--vlm"),
    (["training.curate", "missing", "--out", "out"], "existing directory, got missing"),
]


@pytest.fixture(scope="module")
def quick_results():
    """Each command's output, and whether torch was imported after it. They run in one new process."""
    commands = json.dumps([arguments for arguments, _ in QUICK_COMMANDS], default=str)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, commands], cwd=REPOSITORY_ROOT, text=True)
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("index", range(len(QUICK_COMMANDS)))
def test_command_answers_without_importing_torch(quick_results, index):
    output, has_imported_torch = quick_results[index]
    assert not has_imported_torch
    assert QUICK_COMMANDS[index][1] in output


def read_output(capsys, *arguments):
    with pytest.raises(SystemExit, match=r"^0$"):
        run_module("unislider_core", *arguments)
    return capsys.readouterr().out


def test_render_help_fits_80_by_24_and_names_real_flags(capsys):
    short_help = read_output(capsys, "render", "--help")
    assert len(short_help.splitlines()) < 24
    assert max(map(len, short_help.splitlines())) <= 80
    short_flags, all_flags = (
        {*re.findall("--[a-z-]+", text)} for text in (short_help, read_output(capsys, "render", "--help-all"))
    )
    assert short_flags - all_flags == {"--help-all"}


def test_version_is_that_of_the_project(capsys):
    name, version = read_output(capsys, "--version").split()
    assert f'name = "{name}"\nversion = "{version}"' in (REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8")


def test_user_warning_is_not_hidden():
    with pytest.warns(UserWarning, match="from a library"):
        run_command(lambda: warnings.warn("from a library", stacklevel=1))


def test_log_record_is_printed(capsys):
    run_command(lambda: logging.getLogger("unislider_core.storage").info("Downloading."))
    assert capsys.readouterr().err == "Downloading.\n"


def test_non_ascii_output_is_escaped_under_cp1252(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    run_command(lambda: print("é 夜", end="", flush=True))
    assert sys.stdout.buffer.getvalue() == b"\xe9 \\u591c"


@pytest.mark.parametrize("name", unislider_core.__all__)
def test_exported_name_has_docstring(name):
    docstring = getattr(unislider_core, name).__doc__
    assert docstring
    assert not docstring.startswith(f"{name}(")  # a dataclass's generated one
