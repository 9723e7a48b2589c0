"""The `unislider` command. Its subcommands import torch only after their arguments are parsed and checked."""

from collections.abc import Callable
from typing import Any

import tyro

from .doctor import run_doctor
from .error_handling import FLAT_FLAGS, run_command
from .morph import MorphCommand
from .render import RenderCommand
from .saved_slider import AnimateCommand, PickCommand

DESCRIPTION = "Turn a photo and an instruction into a slider whose equal moves look equal."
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
    command = tyro.extras.subcommand_cli_from_dict(
        SUBCOMMANDS, prog="unislider", description=DESCRIPTION, config=FLAT_FLAGS
    )
    if command:  # tyro has already called a subcommand that is a function
        command.run()
