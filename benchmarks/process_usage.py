"""The time and peak memory of a command on the miniature, in a process of its own. Linux only."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from benchmarks.timing import format_spread

# `getrusage` would include the peak of the parent process, which a child inherits.
RUN_AND_PRINT_PEAK_KILOBYTES = """
import atexit, re, runpy, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]))
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def measure_command(arguments: Sequence[object], repeats: int) -> str:
    """Run the module and flags in `arguments` `repeats` times, each into a new directory, and format the usage."""
    seconds, gigabytes = zip(*(_run_command(arguments) for _ in range(repeats)), strict=True)
    return f"{format_spread(seconds)} s, {format_spread(gigabytes)} GB"


def _run_command(arguments: Sequence[object]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, "-c", RUN_AND_PRINT_PEAK_KILOBYTES, *arguments]
        command += ["--out", output_directory] + ([] if "--vlm" in arguments else ["--model", "miniature"])
        start = time.perf_counter()
        process = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True)
        return time.perf_counter() - start, 1024 * int(process.stdout.split()[-1]) / 1e9
