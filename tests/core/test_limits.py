"""Oversized and truncated files are rejected before they are loaded into memory."""

import struct
import subprocess
import sys

from tests.support.image_files import write_png_with_false_size
from tests.support.paths import REPOSITORY_ROOT

SCRIPT = """
import resource, sys, psutil
from pathlib import Path
from training.data.tables import read_rows
from unislider_core import UniSliderError, read_adapter, read_photo
import pyvips

limit = psutil.Process().memory_info().data + 200_000_000
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
for path in map(Path, sys.argv[1:]):
    try:
        {".csv": lambda path: read_rows(path, []), ".safetensors": read_adapter}.get(path.suffix, read_photo)(path)
    except UniSliderError as error:
        print(error)
"""


def test_invalid_files_are_rejected_by_name_under_memory_limit(tmp_path):
    write_png_with_false_size(tmp_path / "large.png", 13_000, 13_000)
    write_png_with_false_size(tmp_path / "huge.png", 200_000, 200_000)
    write_png_with_false_size(tmp_path / "thin.png", 100_000, 100)
    for name in ("long.jpg", "long.csv", "long.safetensors"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(3 * 10**9)
    (tmp_path / "truncated.jpg").write_bytes((REPOSITORY_ROOT / "photos/cat.jpg").read_bytes()[:9000])
    (tmp_path / "truncated.safetensors").write_bytes(struct.pack("<Q", 2**40) + b"{}")
    paths = sorted(tmp_path.iterdir())
    result = subprocess.run([sys.executable, "-c", SCRIPT, *paths], capture_output=True, text=True, check=True)
    for path, line in zip(paths, result.stdout.splitlines(), strict=True):
        assert path.name in line
        assert ("truncated" if path.stem == "truncated" else "past the limit") in line
