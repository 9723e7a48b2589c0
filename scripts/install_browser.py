"""Install what the browser tests need: Chromium, and the newest ComfyUI front end on PyPI."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# ComfyUI pins an older front end in its own environment, so the newest has a separate directory.
FRONTEND_SITE_DIRECTORY = Path(__file__).parents[1] / ".cache" / "frontend"
FRONTEND_ROOT = Path(
    os.environ.get("COMFYUI_FRONTEND_DIR") or FRONTEND_SITE_DIRECTORY / "comfyui_frontend_package" / "static"
)


def find_system_chromium() -> str | None:
    """The headless shell draws no browser window, which the full browser does for each new context."""
    return os.environ.get("CHROMIUM") or shutil.which("chromium-headless-shell") or shutil.which("chromium")


def install_chromium() -> None:
    """Install Debian's Chromium when run as root, and Playwright's otherwise."""
    if shutil.which("apt-get") and os.geteuid() == 0:
        subprocess.run(["apt-get", "-qq", "update"], check=True)
        subprocess.run(["apt-get", "-qq", "install", "--no-install-recommends", "chromium-headless-shell"], check=True)
    else:
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium-headless-shell"], check=True)


def install_frontend() -> None:
    options = ["--quiet", "--upgrade", "--no-deps", "--target", str(FRONTEND_SITE_DIRECTORY)]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "comfyui-frontend-package"], check=True)


if __name__ == "__main__":
    if not find_system_chromium():
        install_chromium()
    install_frontend()
