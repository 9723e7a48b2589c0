"""The pack's HTTP routes: the scrubber's script, the versions of input files, and the pages that Save wrote."""

import hashlib
import uuid
from pathlib import Path
from urllib.parse import urlencode

import folder_paths
from aiohttp import web

from ..unislider_core.export.html import read_scrubber_script
from ..unislider_core.export.slider_record import SLIDER_RECORD_FILE_NAME
from .workflow_files import get_file_version

type _SavedPage = tuple[Path, str, bytes]  # its path, its directory relative to `output`, and its digest

_saved_pages_by_id: dict[str, _SavedPage] = {}


def add_routes(routes: web.RouteTableDef) -> None:
    routes.get("/unislider/scrubber.js")(_get_scrubber_script)
    routes.post("/unislider/file_versions")(_list_file_versions)
    routes.get("/unislider/pages/{page_id}/index.html")(_get_saved_page)
    routes.get("/unislider/pages/{page_id}/frames/{filename}")(_redirect_to_frame)


def register_saved_page(path: Path, subfolder: str) -> str:
    """Return a route that serves the page at `path` until ComfyUI restarts or the file changes.

    ComfyUI's /view only downloads HTML, because anyone who can upload could store a script under `output`.
    For the same reason, this route serves only the bytes that Save wrote.
    """
    page_id = uuid.uuid4().hex
    _saved_pages_by_id[page_id] = (path, subfolder, hashlib.sha256(path.read_bytes()).digest())
    return f"/unislider/pages/{page_id}/index.html"


async def _get_scrubber_script(_: web.Request) -> web.Response:
    return web.Response(
        text=read_scrubber_script(), content_type="text/javascript", headers={"Cache-Control": "no-cache"}
    )


async def _list_file_versions(request: web.Request) -> web.Response:
    """Pair each name in the request with the versions of the image, the saved slider and the LoRA that have it."""

    def list_versions(name: str) -> list[str | None]:
        names = filter(folder_paths.exists_annotated_filepath, (name, f"{name}/{SLIDER_RECORD_FILE_NAME} [output]"))
        paths = (*map(folder_paths.get_annotated_filepath, names), folder_paths.get_full_path("loras", name))
        return list(map(get_file_version, paths))

    return web.json_response([(name, list_versions(name)) for name in await request.json()])


async def _get_saved_page(request: web.Request) -> web.Response:
    path, subfolder, digest = _find_saved_page(request)
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(content).digest() != digest:
        raise web.HTTPNotFound(text=f"output/{subfolder}/index.html was changed or deleted after it was saved.")
    return web.Response(body=content, content_type="text/html", charset="utf-8")


async def _redirect_to_frame(request: web.Request) -> web.Response:
    """Redirect the page's relative link to /view, which validates the file name. The URL works behind a proxy."""
    _, subfolder, _ = _find_saved_page(request)
    query = urlencode({"filename": request.match_info["filename"], "subfolder": f"{subfolder}/frames"})
    raise web.HTTPFound(f"../../../../view?type=output&{query}")


def _find_saved_page(request: web.Request) -> _SavedPage:
    if page := _saved_pages_by_id.get(request.match_info["page_id"]):
        return page
    raise web.HTTPNotFound(text="This link expired when ComfyUI restarted. Open index.html in the output directory.")
