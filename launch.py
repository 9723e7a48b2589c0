"""Runs a command by this file's path, for a Python that cannot import the pack, such as Windows portable's."""

import runpy
import sys
from pathlib import Path

USAGE = """\
usage: python launch.py COMMAND [--help] ...

commands:
  render    Render a slider, or one value for each of several photos.
  morph     Make a slider from a photo and its edit by any editor.
  pick      Save one value of a saved slider.
  animate   Render a video from a saved slider.
  doctor    Show the device, the libraries and the models. It needs no installed package.
  train     Train an adapter.
  curate    Generate training instructions for a directory of photos.
  evaluate  Compare slider methods on a set of cases."""
CORE_COMMANDS = ("render", "morph", "pick", "animate")
TRAINING_COMMANDS = ("train", "curate", "evaluate")
TRAINER_ONLY_PACKAGES = ("tensorboard",)
OPTIONAL_PACKAGES = ("pillow-heif",)  # reading a HEIC file reports its absence


def run_command() -> None:
    # First, not last: open-clip-torch 2.24 and others install a top-level package named `training`.
    sys.path.insert(0, str(Path(__file__).absolute().parent))
    command = sys.argv[1] if len(sys.argv) > 1 else None
    if command in ("-h", "--help"):
        print(USAGE)
    elif command == "--version":
        from unislider_core.config.requirements import get_project_version

        print(f"unislider {get_project_version()}")
    elif command == "doctor":
        from unislider_core.cli.doctor import run_doctor

        run_doctor()
    elif command in CORE_COMMANDS:
        check_requirements(command)
        runpy.run_module("unislider_core", run_name="__main__")
    elif command in TRAINING_COMMANDS:
        check_requirements(command)
        runpy.run_module(f"training.{sys.argv.pop(1)}", run_name="__main__")
    else:
        sys.exit(USAGE)


def check_requirements(command: str) -> None:
    """Exit with the install command if a package that `command` needs is missing or too old."""
    from unislider_core.config.requirements import describe_installation, list_requirements

    unused = OPTIONAL_PACKAGES if command == "train" else OPTIONAL_PACKAGES + TRAINER_ONLY_PACKAGES
    unsatisfied = [item for item in list_requirements() if item.name not in unused and not item.is_satisfied()]
    if unsatisfied:
        names = ", ".join(item.text for item in unsatisfied)
        sys.exit(f"error: {command} needs {names}. {describe_installation(unsatisfied)}")


if __name__ == "__main__":
    run_command()
