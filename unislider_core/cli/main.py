"""The `unislider` command. Its subcommands import torch only after their arguments are parsed and checked."""

import sys
from collections.abc import Callable
from typing import Any

import tyro

from ..config.requirements import get_project_version
from .commands import AnimateCommand, MorphCommand, PickCommand, RenderCommand, check_inputs_exist
from .doctor import run_doctor
from .error_handling import FLAT_FLAGS, run_command

DESCRIPTION = "Turn a photo and an edit into a slider whose equal moves look equal. --version prints the version."
SUBCOMMANDS: dict[str, Callable[..., Any]] = {
    "render": RenderCommand,
    "morph": MorphCommand,
    "pick": PickCommand,
    "animate": AnimateCommand,
    "doctor": run_doctor,
}
RENDER_HELP = """\
usage: unislider render PHOTO "INSTRUCTION" --out PATH [options]

  unislider render cat.jpg "Make it night" --out night            a slider
  unislider render shoot "Make it night" --value 0.6 --out night  a whole shoot
  unislider render shoot --settings-from night --value 0.45 --out softer

--out PATH               A new directory. With --value and one photo, or a file.
--value 0.6              One image for each photo: 0 is the photo, 1 the edit.
--settings-from PATH     The instruction and settings of a slider or a batch.
--mask PATH              White where the edit goes, or a directory of masks.
--references FILE ...    More images that the instruction refers to.
--seed 1                 Another variation of the edit.
--frames 11              The number of stops of a slider.
--model NAME             klein-4b (default), a Klein file, or miniature to try.
--adapter FILE           An adapter that you trained.
--format jpeg            png (default), jpeg, tiff or webp.
--long-side 2048         Scale the results down to this many pixels.
--quality 90             The quality of a JPEG or WebP.
--srgb                   Convert the results to sRGB.
--keep-private-metadata  Also copy the location and the serial numbers.
--review-page            Also write a page with each result beside its photo.
--help-all               All options, with the paper's methods and its rivals."""


def main() -> None:
    run_command(_dispatch)


def _dispatch() -> None:
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        print(f"unislider {get_project_version()}")
        sys.exit(0)
    if arguments[:1] == ["render"] and {"-h", "--help"} & {*arguments}:
        print(RENDER_HELP)
        sys.exit(0)
    arguments = ["--help" if argument == "--help-all" else argument for argument in arguments]
    command = tyro.extras.subcommand_cli_from_dict(
        SUBCOMMANDS, prog="unislider", description=DESCRIPTION, args=arguments, config=FLAT_FLAGS
    )
    if command:  # tyro has already called a subcommand that is a function
        check_inputs_exist(command)
        command.check()
        from .jobs import run_job

        run_job(command, arguments[1:])
