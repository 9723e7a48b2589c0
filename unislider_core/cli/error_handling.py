"""What every command shares: logging, and errors as one line each, without a traceback."""

import io
import logging
import os
import sys
from collections.abc import Callable

import tyro

from ..errors import UniSliderError, is_out_of_memory

FLAT_FLAGS = (tyro.conf.OmitArgPrefixes,)
PROJECT_LOGGER_NAMES = ("unislider_core", "training")
INTERRUPTED_EXIT_CODE = 130


class _ConsoleHandler(logging.Handler):
    """Prints a record to stderr above any progress bar, with its level unless that is INFO."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        tqdm.write(prefix + self.format(record), sys.stderr)


_CONSOLE_HANDLER = _ConsoleHandler()


def run_command(
    command: Callable[[], object], on_out_of_memory: str = "lower --megapixels, or use --precision fp8"
) -> None:
    """Call `command`, and exit with a message if it raises an error that the user can correct.

    Args:
        command: Parses the arguments and runs.
        on_out_of_memory: The remedy that is printed when an allocation fails.
    """
    _configure_console()
    try:
        command()
    except UniSliderError as error:
        sys.exit("\n".join(f"error: {' '.join(cause.split())}" for cause in error.args))
    except OSError as error:
        sys.exit(f"error: {error}")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(f"error: Out of memory: {on_out_of_memory}.")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_CODE)


def _configure_console() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected stdout on Windows has a legacy encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # These libraries report each weight that we leave out on purpose, such as the text encoder's last layers.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("DIFFUSERS_VERBOSITY", "error")
    for name in PROJECT_LOGGER_NAMES:
        logging.getLogger(name).setLevel(logging.INFO)
        logging.getLogger(name).addHandler(_CONSOLE_HANDLER)
