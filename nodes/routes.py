"""The pack's HTTP routes: the scrubber's script, and the pages that Save wrote."""

import hashlib
import uuid
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import urlencode

from aiohttp import web

from ..unislider_core.export.html import read_scrubber_script


@dataclass(frozen=True)
class _SavedPage:
    path: Path
    subfolder: str  # its directory, relative to the output directory
    digest: bytes


_saved_pages_by_id: dict[str, _SavedPage] = {}


def add_routes(routes: web.RouteTableDef) -> None:
    routes.get("/unislider/scrubber.js")(_get_scrubber_script)
    routes.get("/unislider/pages/{page_id}/index.html")(_get_saved_page)
    routes.get("/unislider/pages/{page_id}/frames/{filename}")(_redirect_to_frame)


def register_saved_page(path: Path, subfolder: str) -> str:
    """Return a route that serves the page at `path` until ComfyUI restarts or the file changes.

    ComfyUI's /view only downloads HTML, because anyone who can upload could store a script under `output`.
    For the same reason, this route serves only the bytes that Save wrote.
    """
    page_id = uuid.uuid4().hex
    _saved_pages_by_id[page_id] = _SavedPage(path, subfolder, hashlib.sha256(path.read_bytes()).digest())
    return f"/unislider/pages/{page_id}/index.html"


async def _get_scrubber_script(_: web.Request) -> web.Response:
    return web.Response(
        text=read_scrubber_script(), content_type="text/javascript", headers={"Cache-Control": "no-cache"}
    )


async def _get_saved_page(request: web.Request) -> web.Response:
    page = _find_saved_page(request)
    content = page.path.read_bytes() if page.path.is_file() else b""
    if hashlib.sha256(content).digest() != page.digest:
        raise web.HTTPNotFound(text=f"output/{page.subfolder}/index.html was changed or deleted after it was saved.")
    return web.Response(body=content, content_type="text/html", charset="utf-8")


async def _redirect_to_frame(request: web.Request) -> web.Response:
    """Redirect the page's relative link to /view, which validates the file name. The URL works behind a proxy."""
    subfolder = PurePosixPath(_find_saved_page(request).subfolder, "frames")
    query = urlencode({"filename": request.match_info["filename"], "subfolder": subfolder, "type": "output"})
    raise web.HTTPFound(f"../../../../view?{query}")


def _find_saved_page(request: web.Request) -> _SavedPage:
    if page := _saved_pages_by_id.get(request.match_info["page_id"]):
        return page
    raise web.HTTPNotFound(text="This link expired when ComfyUI restarted. Open index.html in the output directory.")
