"""Downloads from the hub and their cache, against a fake repository."""

import errno
import json
import os
import subprocess
import sys
from fnmatch import fnmatch
from http import HTTPStatus
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from transformers.utils import logging

from tests.support.file_server import RequestHandler, serve_files
from tests.support.paths import REPOSITORY_ROOT
from unislider_core import UniSliderError, load_editor
from unislider_core.storage.hub import download_snapshot

REPOSITORY = "owner/model"
COMMIT = "0" * 40
PATTERNS = ["model_index.json", "vae/*"]
FILE_NAMES = ["model_index.json", "vae/config.json", "vae/weights.safetensors", "README.md"]


class FakeHub:
    def __init__(self):
        self.calls = []
        self.listing_error = None
        self.weights_error = None

    def model_info(self, repository, timeout):
        self.calls.append("list")
        if self.listing_error:
            raise self.listing_error
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in FILE_NAMES])

    def snapshot_download(self, repository, allow_patterns, cache_dir):
        self.calls.append("download")
        root = Path(cache_dir) / f"models--{repository.replace('/', '--')}"
        snapshot = root / "snapshots" / COMMIT
        for directory in (root / "refs", snapshot / "vae"):
            directory.mkdir(parents=True, exist_ok=True)
        (root / "refs/main").write_text(snapshot.name)
        for name in (name for name in FILE_NAMES if any(fnmatch(name, pattern) for pattern in allow_patterns)):
            if self.weights_error and name.endswith(".safetensors"):
                raise self.weights_error
            (snapshot / name).touch()
        return str(snapshot)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = FakeHub()
    monkeypatch.setattr(huggingface_hub, "model_info", hub.model_info)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub.snapshot_download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "user-cache"))
    return hub


@pytest.mark.parametrize("patterns", [PATTERNS, ["vae/weights.safetensors"]])
def test_complete_snapshot_causes_no_request(hub, tmp_path, patterns):
    expected = download_snapshot(REPOSITORY, patterns, tmp_path)
    hub.calls.clear()
    assert download_snapshot(REPOSITORY, patterns, tmp_path) == expected
    assert not hub.calls


@pytest.mark.parametrize("listing_error", [None, ConnectionError("offline")])
def test_snapshot_in_user_cache_is_not_downloaded_again(hub, tmp_path, listing_error):
    expected = Path(hub.snapshot_download(REPOSITORY, PATTERNS, tmp_path / "user-cache"))
    hub.calls.clear()
    hub.listing_error = listing_error
    assert download_snapshot(REPOSITORY, PATTERNS, tmp_path) == expected
    assert hub.calls == ["list"]


def test_full_disk_is_reported_and_next_call_completes(hub, tmp_path):
    hub.weights_error = OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(UniSliderError, match="No space left on device"):
        download_snapshot(REPOSITORY, PATTERNS, tmp_path)
    hub.weights_error = None
    assert (download_snapshot(REPOSITORY, PATTERNS, tmp_path) / "vae/weights.safetensors").is_file()


def test_incomplete_snapshot_is_not_used_offline(hub, tmp_path):
    download_snapshot(REPOSITORY, PATTERNS[:1], tmp_path)
    hub.listing_error = ConnectionError("name resolution failed")
    with pytest.raises(UniSliderError, match="name resolution failed"):
        download_snapshot(REPOSITORY, PATTERNS, tmp_path)


class HubRequestHandler(RequestHandler):
    """The hub's endpoints for a repository with one file, config.json."""

    def do_HEAD(self):
        self.send_headers(b"{}")

    def do_GET(self):
        if "/tree/" in self.path:
            record = [{"type": "file", "path": "config.json", "size": 2, "oid": "1" * 40}]
        elif self.path.startswith("/api/"):
            record = {"id": REPOSITORY, "sha": COMMIT, "siblings": [{"rfilename": "config.json"}]}
        else:
            record = {}
        body = json.dumps(record).encode()
        self.send_headers(body)
        self.wfile.write(body)

    def send_headers(self, body):
        self.send_response(HTTPStatus.OK)
        for name, value in {"Content-Length": len(body), "ETag": "1" * 40, "X-Repo-Commit": COMMIT}.items():
            self.send_header(name, str(value))
        self.end_headers()


def test_real_client_downloads_with_a_huge_timeout_in_the_environment(tmp_path):
    code = (
        "import pathlib, sys; from unislider_core.storage.hub import download_snapshot; "
        f"print(download_snapshot({REPOSITORY!r}, ['config.json'], pathlib.Path(sys.argv[1])))"
    )
    with serve_files({}, handler_class=HubRequestHandler) as server:
        environment = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path), "HF_HUB_ETAG_TIMEOUT": "1500000000"}
        result = subprocess.run(
            [sys.executable, "-c", code, tmp_path],
            env=os.environ | environment,
            cwd=REPOSITORY_ROOT,
            capture_output=True,
            text=True,
            check=False,
        )
    assert result.returncode == 0, result.stderr
    assert (Path(result.stdout.strip()) / "config.json").read_text() == "{}"


def test_small_model_loads_without_progress_bar(cpu_model_manager, capfd):
    logging.enable_progress_bar()
    load_editor("miniature", model_manager=cpu_model_manager)
    assert "it/s" not in capfd.readouterr().err
    assert logging.is_progress_bar_enabled()
