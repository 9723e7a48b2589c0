"""The `unislider` command. Its subcommands import torch only after their arguments are parsed and checked."""

import sys
from collections.abc import Callable
from typing import Any

import tyro

from ..config.requirements import get_project_version
from .doctor import run_doctor
from .error_handling import FLAT_FLAGS, run_command
from .morph import MorphCommand
from .render import SHORT_HELP, RenderCommand
from .saved_slider import AnimateCommand, PickCommand

DESCRIPTION = "Turn a photo and an edit into a slider whose equal moves look equal. --version prints the version."
SUBCOMMANDS: dict[str, Callable[..., Any]] = {
    "render": RenderCommand,
    "morph": MorphCommand,
    "pick": PickCommand,
    "animate": AnimateCommand,
    "doctor": run_doctor,
}


def main() -> None:
    run_command(_dispatch)


def _dispatch() -> None:
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        print(f"unislider {get_project_version()}")
        sys.exit(0)
    if arguments[:1] == ["render"] and {"-h", "--help"} & {*arguments}:
        print(SHORT_HELP)
        sys.exit(0)
    arguments = ["--help" if argument == "--help-all" else argument for argument in arguments]
    command = tyro.extras.subcommand_cli_from_dict(
        SUBCOMMANDS, prog="unislider", description=DESCRIPTION, args=arguments, config=FLAT_FLAGS
    )
    if isinstance(command, RenderCommand):
        _run_render(command, arguments[1:])
    elif command:  # tyro has already called a subcommand that is a function
        command.run()


def _run_render(command: RenderCommand, arguments: list[str]) -> None:
    command.check()
    from .render_jobs import RenderJob
    from .settings_from import make_stored_defaults, read_stored_record

    record = read_stored_record(command.settings_from) if command.settings_from else None
    if record:
        defaults = make_stored_defaults(command, record)
        command = tyro.cli(RenderCommand, default=defaults, args=arguments, config=FLAT_FLAGS)
    RenderJob(command, record).run()
