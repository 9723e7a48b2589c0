"""DreamSim's download, against a server on loopback."""

import io
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.file_server import FAULT_OFFSET_BYTES, serve_files
from tests.support.random_dreamsim import make_small_downloads
from unislider_core import UniSliderError
from unislider_core.distances import dreamsim_weights
from unislider_core.model_manager import ModelManager
from unislider_core.storage import download

DOWNLOADS = make_small_downloads()
ARCHIVE = zipfile.ZipFile(io.BytesIO(DOWNLOADS["/archive.zip"]))
EXPECTED_FILES = {name: ARCHIVE.read(name) for name in ARCHIVE.namelist() if name != "dino_vitb16_pretrain.pth"} | {
    "checkpoints/dino_vitbase16_pretrain.pth": DOWNLOADS["/dino.pth"]
}


class RecordingModelManager(ModelManager):
    def __init__(self, models_directory):
        super().__init__("cpu", models_directory)
        self.updates = []
        self.cancel_at_bytes = None

    @contextmanager
    def show_download_progress(self, description):
        def record_update(received_bytes, total_bytes):
            self.updates.append((received_bytes, total_bytes))
            if received_bytes == self.cancel_at_bytes:
                raise KeyboardInterrupt

        yield record_update


@pytest.fixture
def file_server(monkeypatch):
    with serve_files(dict(DOWNLOADS)) as server:
        monkeypatch.setattr(dreamsim_weights, "ARCHIVE_URL", f"{server.url}/archive.zip")
        monkeypatch.setattr(dreamsim_weights, "DINO_URL", f"{server.url}/dino.pth")
        yield server


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)


@pytest.fixture
def model_manager(tmp_path):
    return RecordingModelManager(tmp_path)


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_download_leaves_only_the_weights(file_server, model_manager):
    assert read_files(dreamsim_weights.download_weights(model_manager)) == EXPECTED_FILES


def test_download_reports_progress_up_to_the_total_size(file_server, model_manager):
    dreamsim_weights.download_weights(model_manager)
    archive_size = len(DOWNLOADS["/archive.zip"])
    assert {(FAULT_OFFSET_BYTES, archive_size), (archive_size, archive_size)} <= set(model_manager.updates)


def test_complete_weights_cause_no_request_or_progress_bar(file_server, model_manager):
    dreamsim_weights.download_weights(model_manager)
    file_server.requests.clear()
    model_manager.updates.clear()
    dreamsim_weights.download_weights(model_manager)
    assert not file_server.requests
    assert not model_manager.updates


@pytest.mark.parametrize("fault", ["truncate", "stall"])
def test_interrupted_response_is_resumed(file_server, model_manager, short_timeout, fault):
    file_server.faults = [fault]
    assert read_files(dreamsim_weights.download_weights(model_manager)) == EXPECTED_FILES
    assert file_server.requests[1] == ("/archive.zip", FAULT_OFFSET_BYTES)


@pytest.mark.parametrize("faults", [["truncate", "no range"], ["truncate"] * 8])
def test_download_completes_on_unreliable_server(file_server, model_manager, faults):
    file_server.faults = faults
    assert read_files(dreamsim_weights.download_weights(model_manager)) == EXPECTED_FILES


def test_stalled_server_times_out_and_next_run_resumes(file_server, model_manager, short_timeout):
    file_server.faults = ["stall", "no data", "no data", "no data"]
    with pytest.raises(UniSliderError, match=r"^DreamSim could not be loaded.*timed out"):
        dreamsim_weights.download_weights(model_manager)
    assert read_files(dreamsim_weights.download_weights(model_manager)) == EXPECTED_FILES
    assert file_server.requests[4] == ("/archive.zip", FAULT_OFFSET_BYTES)


def test_cancelled_download_is_resumed(file_server, model_manager):
    model_manager.cancel_at_bytes = FAULT_OFFSET_BYTES
    with pytest.raises(KeyboardInterrupt):
        dreamsim_weights.download_weights(model_manager)
    model_manager.cancel_at_bytes = None
    assert read_files(dreamsim_weights.download_weights(model_manager)) == EXPECTED_FILES
    assert file_server.requests[1] == ("/archive.zip", FAULT_OFFSET_BYTES)


def test_download_waits_for_a_scanner_that_holds_each_finished_file(file_server, model_manager, monkeypatch):
    scanned_paths = set()
    rename = os.replace

    def fail_once_for_each_file(source, target):
        if source not in scanned_paths:
            scanned_paths.add(source)
            raise PermissionError("in use")
        rename(source, target)

    monkeypatch.setattr(os, "replace", fail_once_for_each_file)
    assert read_files(dreamsim_weights.download_weights(model_manager)) == EXPECTED_FILES
    assert len(file_server.requests) == 2


def test_complete_partial_file_is_not_downloaded_again(file_server, model_manager, tmp_path):
    (tmp_path / "dreamsim").mkdir()
    (tmp_path / "dreamsim/pretrained.zip.partial").write_bytes(DOWNLOADS["/archive.zip"])
    file_server.faults = [None, "no data"]  # the response after the 416 has headers only
    assert read_files(dreamsim_weights.download_weights(model_manager)) == EXPECTED_FILES
    assert [path for path, _ in file_server.requests] == ["/archive.zip", "/archive.zip", "/dino.pth"]


def test_oversized_partial_file_is_downloaded_again(file_server, model_manager, tmp_path):
    (tmp_path / "dreamsim").mkdir()
    (tmp_path / "dreamsim/pretrained.zip.partial").write_bytes(bytes(2**23))
    assert read_files(dreamsim_weights.download_weights(model_manager)) == EXPECTED_FILES


@pytest.mark.parametrize("name", EXPECTED_FILES)
def test_truncated_file_is_repaired(file_server, model_manager, name):
    directory = dreamsim_weights.download_weights(model_manager)
    (directory / name).write_bytes(EXPECTED_FILES[name][: len(EXPECTED_FILES[name]) // 2])
    dreamsim_weights.download_weights(model_manager)
    assert read_files(directory) == EXPECTED_FILES


def test_corrupt_archive_is_not_extracted(file_server, model_manager, tmp_path):
    corrupt = bytearray(DOWNLOADS["/archive.zip"])
    corrupt[len(corrupt) // 2] ^= 1  # inside the second member, which is extracted first
    file_server.files["/archive.zip"] = bytes(corrupt)
    with pytest.raises(UniSliderError, match="Bad CRC"):
        dreamsim_weights.download_weights(model_manager)
    assert not read_files(tmp_path)


def test_http_error_is_reported_without_retry(file_server, model_manager):
    del file_server.files["/archive.zip"]
    with pytest.raises(UniSliderError, match="404"):
        dreamsim_weights.download_weights(model_manager)
    assert len(file_server.requests) == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_is_reported_and_next_run_completes(file_server, model_manager, tmp_path):
    partial_path = tmp_path / "dreamsim/pretrained.zip.partial"
    partial_path.parent.mkdir()
    partial_path.symlink_to("/dev/full")
    with pytest.raises(UniSliderError, match=r"cannot write.*No space left on device"):
        dreamsim_weights.download_weights(model_manager)
    partial_path.unlink(missing_ok=True)
    assert read_files(dreamsim_weights.download_weights(model_manager)) == EXPECTED_FILES


def test_concurrent_runs_download_once(file_server, model_manager):
    with ThreadPoolExecutor() as executor:
        directories = list(executor.map(dreamsim_weights.download_weights, [model_manager] * 2))
    assert read_files(directories[0]) == EXPECTED_FILES
    assert file_server.requests == [("/archive.zip", 0), ("/dino.pth", 0)]
