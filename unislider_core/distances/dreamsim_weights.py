"""The download, verification and repair of DreamSim's weights."""

import json
import logging
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout
from safetensors import SafetensorError, safe_open

from ..errors import UniSliderError
from ..model_manager import ModelManager
from ..storage.download import download_file
from ..storage.files import write_bytes_atomic

ARCHIVE_URL = (
    "https://github.com/ssundaram21/dreamsim/releases/download/v0.2.0-checkpoints/dreamsim_ensemble_checkpoint.zip"
)
DINO_URL = "https://dl.fbaipublicfiles.com/dino/dino_vitbase16_pretrain/dino_vitbase16_pretrain.pth"
DOWNLOAD_SIZE = "about 1.5 GB"
PROGRESS_DESCRIPTION = f"Downloading DreamSim, file {{}} of 2 ({DOWNLOAD_SIZE})"

# The file names are those of the dreamsim package's cache, so an existing cache can be used as it is.
ARCHIVE_NAME = "pretrained.zip"
DINO_NAME = "checkpoints/dino_vitbase16_pretrain.pth"
ARCHIVE_MEMBER_NAMES = (
    "clip_vitb16_pretrain.pth.tar",
    "open_clip_vitb16_pretrain.pth.tar",
    "ensemble_lora/adapter_config.json",
    "ensemble_lora/adapter_model.safetensors",
)

logger = logging.getLogger(__name__)


def get_weights_directory(models_directory: Path) -> Path:
    return models_directory / "dreamsim"


def list_invalid_files(directory: Path) -> list[str]:
    """Return the names of the files in `directory` that are missing or truncated."""
    return [name for name in (*ARCHIVE_MEMBER_NAMES, DINO_NAME) if not _is_complete(directory / name)]


def download_weights(model_manager: ModelManager) -> Path:
    """Download the missing and truncated files, and return their directory."""
    directory = get_weights_directory(model_manager.models_directory)
    if not list_invalid_files(directory):
        return directory
    logger.info("Downloading DreamSim (%s) to %s.", DOWNLOAD_SIZE, directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with _acquire_lock(FileLock(directory / "download.lock"), model_manager):
            _download_invalid_files(directory, model_manager)
    except OSError as error:
        raise UniSliderError(
            f"DreamSim could not be loaded: cannot write its download ({DOWNLOAD_SIZE}) to {directory}: "
            f"{error.strerror or error}. The next run resumes it."
        ) from error
    except UniSliderError as error:
        raise UniSliderError(
            f"DreamSim could not be loaded. {error} The next run resumes the download. To install it manually, "
            f"unzip {ARCHIVE_URL} into {directory} and save {DINO_URL} as {directory / DINO_NAME}."
        ) from error
    return directory


def _acquire_lock(lock: FileLock, model_manager: ModelManager) -> AcquireReturnProxy:
    """Wait for the download of another process, in a way that the user can cancel."""
    with suppress(Timeout):
        return lock.acquire(timeout=0)
    with model_manager.show_download_progress("Waiting for another process to download DreamSim") as callback:
        while True:
            callback(0, None)
            with suppress(Timeout):
                return lock.acquire(timeout=1)


def _download_invalid_files(directory: Path, model_manager: ModelManager) -> None:
    invalid_names = list_invalid_files(directory)
    if member_names := [name for name in invalid_names if name != DINO_NAME]:
        archive_path = directory / ARCHIVE_NAME
        if not zipfile.is_zipfile(archive_path):
            with model_manager.show_download_progress(PROGRESS_DESCRIPTION.format(1)) as callback:
                download_file(ARCHIVE_URL, archive_path, callback)
        try:
            with zipfile.ZipFile(archive_path) as archive:
                for name in member_names:
                    write_bytes_atomic(directory / name, archive.read(name))  # `read` verifies the CRC
        except (zipfile.BadZipFile, zlib.error, KeyError) as error:
            archive_path.unlink()
            raise UniSliderError(f"The file from {ARCHIVE_URL} is corrupt ({error}), and was deleted.") from error
        with suppress(PermissionError):  # on Windows, a virus scanner may have it open
            archive_path.unlink()
    if DINO_NAME in invalid_names:
        with model_manager.show_download_progress(PROGRESS_DESCRIPTION.format(2)) as callback:
            download_file(DINO_URL, directory / DINO_NAME, callback)
        if not _is_complete(directory / DINO_NAME):
            raise UniSliderError(f"The file from {DINO_URL} is not a PyTorch checkpoint.")


def _is_complete(path: Path) -> bool:
    """Return whether `path` is a whole file of its format."""
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            safe_open(path, "numpy")
        else:
            zipfile.ZipFile(path).close()  # a torch checkpoint is a zip file, whose index is at its end
    except (FileNotFoundError, ValueError, SafetensorError, zipfile.BadZipFile):
        return False
    return True
