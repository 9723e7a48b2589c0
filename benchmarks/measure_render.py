"""Runs `unislider render` commands, given as a JSON list, and prints each one's CPU time outside the networks,
and then the process's peak memory in GB.

It uses only the command line, so it measures whichever checkout is on PYTHONPATH.
"""

import json
import re
import runpy
import sys
import tempfile
import time
from pathlib import Path

from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook


class NetworkTimer:
    """Sums the calling thread's CPU time inside outermost `nn.Module` calls. Needs OMP_NUM_THREADS=1."""

    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        self._start_times: list[float] = []
        register_module_forward_pre_hook(lambda *_: self._start_times.append(time.thread_time()))
        register_module_forward_hook(self._record_end)

    def _record_end(self, *_: object) -> None:
        start_time = self._start_times.pop()
        if not self._start_times:
            self.cpu_seconds += time.thread_time() - start_time


def measure_render(arguments: list[str], timer: NetworkTimer) -> float:
    timer.cpu_seconds = 0
    start_time = time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        sys.argv = ["unislider", "render", *arguments, "--out", f"{directory}/out"]
        runpy.run_module("unislider_core", run_name="__main__")
        return time.process_time() - start_time - timer.cpu_seconds


if __name__ == "__main__":
    network_timer = NetworkTimer()
    seconds = [measure_render(arguments, network_timer) for arguments in json.loads(sys.argv[1])]
    (peak_kilobytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps([*seconds, 1024 * int(peak_kilobytes) / 1e9]))
