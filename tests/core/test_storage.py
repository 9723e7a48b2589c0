"""Atomic writes, output directories, and the memory limit of background writes."""

import os
import threading

import pytest

from unislider_core import UniSliderError
from unislider_core.storage.background_writer import MAX_PENDING_BYTES, BackgroundWriter
from unislider_core.storage.files import write_bytes_atomic
from unislider_core.storage.output_lock import lock_output_directory


def test_atomic_write_retries_while_target_is_open(tmp_path, monkeypatch):
    errors = [PermissionError("in use")]
    rename = os.replace

    def fail_once(source, target):
        if errors:
            raise errors.pop()
        rename(source, target)

    monkeypatch.setattr(os, "replace", fail_once)
    write_bytes_atomic(tmp_path / "a", b"new")
    assert not errors
    assert (tmp_path / "a").read_bytes() == b"new"


def test_small_write_overlaps_with_caller():
    has_returned = threading.Event()
    results = []
    with BackgroundWriter() as writer:
        writer.submit(lambda: results.append(has_returned.wait(timeout=10)), MAX_PENDING_BYTES)
        has_returned.set()
    assert results == [True]


def test_write_past_memory_limit_blocks_caller():
    has_returned = threading.Event()
    results = []
    with BackgroundWriter() as writer:
        writer.submit(lambda: results.append(has_returned.wait(timeout=0.2)), MAX_PENDING_BYTES + 1)
        has_returned.set()
    assert results == [False]


def test_exception_of_background_write_is_raised():
    with pytest.raises(ZeroDivisionError), BackgroundWriter() as writer:
        writer.submit(lambda: 1 / 0, 0)


@pytest.mark.parametrize("name", [".DS_Store", "._.unislider.lock", "Thumbs.db", "desktop.ini"])
def test_directory_with_only_a_system_file_is_empty(tmp_path, name):
    (tmp_path / name).write_bytes(b"system")
    with lock_output_directory(tmp_path):
        assert (tmp_path / name).read_bytes() == b"system"


@pytest.mark.parametrize("name", [".gitignore", "notes.json.1.partial"])
def test_directory_with_a_users_file_is_not_empty(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(UniSliderError, match="not empty"), lock_output_directory(tmp_path):
        pass
