"""New processes that share one import of the libraries, which takes far longer than most commands.

They are forked from a server that has imported none of this project's code and has started no thread.
"""

import multiprocessing
import os
import runpy
import sys

from tests.support.paths import REPOSITORY_ROOT

PRELOADED_MODULES = ["diffusers.pipelines.flux2.pipeline_flux2_klein", "torch.utils.tensorboard"]


def start_fork(function, *arguments):
    """Start `function(*arguments)`, and return the process. `function` must be importable."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    process = context.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def wait_for_exit_code(process):
    process.join()
    return process.exitcode


def run_short_prompt_command(command, environment):
    """Run `python -m *command` on one CPU thread."""
    import torch

    from tests.support.short_prompts import enable_short_prompts

    os.environ.update(environment, ACCELERATE_USE_CPU="true", OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    enable_short_prompts()
    _run_command(command)


def run_installed_commands(site_directory, working_directory, commands):
    """Run each of `commands` from the packages in `site_directory`, without the checkout."""
    os.chdir(working_directory)
    sys.path[:] = [str(site_directory), *(entry for entry in sys.path if entry != str(REPOSITORY_ROOT))]
    for command in commands:
        _run_command(command)
    assert all(sys.modules[name].__file__.startswith(str(site_directory)) for name in ("unislider_core", "training"))


def check_api_does_not_import(libraries):
    for name in [name for name in sys.modules if name.partition(".")[0] in libraries]:
        del sys.modules[name]
    exec("from unislider_core import *", {})
    assert not libraries & sys.modules.keys()


def _run_command(command):
    sys.argv = list(command)
    runpy.run_module(command[0], run_name="__main__")
