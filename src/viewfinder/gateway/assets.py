"""The endpoints for browsers: the script bundles, the chat page and the inspector's redirect."""

import base64
import functools
import gzip
import hashlib
from pathlib import Path
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, RedirectResponse, Response

from viewfinder.gateway.context import RequestContext
from viewfinder.gateway.endpoints import Endpoint

_STATIC_DIRECTORY = Path(__file__).parent / "static"

# The script moves the token from the URL to session storage, where it survives a reload.
_PAGE_SCRIPT = """
const url = new URL(location.href);
const urlToken = url.searchParams.get("token");
url.searchParams.delete("token");
history.replaceState(null, "", url);
if (urlToken) sessionStorage.setItem("viewfinder.token", urlToken);
const token = sessionStorage.getItem("viewfinder.token");
const chat = document.createElement("viewfinder-chat");
for (const name of ["fill", "files", "feedback", "history"]) chat.setAttribute(name, "");
if (token) chat.setAttribute("token", token);
document.querySelector("main").append(chat);
"""
_PAGE_STYLE = ":root { color-scheme: light dark } body { margin: 0 }"
_PAGE_HTML = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Chat</title>
<link rel="icon" href="data:,">
<style>{_PAGE_STYLE}</style>
<main></main>
<script>{_PAGE_SCRIPT}</script>
<script src="viewfinder.js"></script>
</html>
"""


def _compute_csp_hash(text: str) -> str:
    """Return the Content-Security-Policy source that allows an inline element with `text`."""
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


_PAGE_HEADERS = frozendict(
    {
        "content-security-policy": (
            f"default-src 'self'; script-src 'self' {_compute_csp_hash(_PAGE_SCRIPT)}; "
            f"style-src {_compute_csp_hash(_PAGE_STYLE)}; "
            "img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"
        ),
        # This omits the path and query. With `no-referrer`, a browser may send "Origin: null".
        "referrer-policy": "strict-origin",
        "cache-control": "no-store",
    }
)


async def get_chat_page(context: RequestContext) -> Response:
    """Return a page with the chat widget. `?token=` sets its bearer token."""
    return HTMLResponse(_PAGE_HTML, headers=_PAGE_HEADERS)


async def redirect_to_inspector(context: RequestContext) -> Response:
    """Redirect to the inspector, whose relative URLs need the trailing slash."""
    return RedirectResponse("inspector/")


async def get_main_bundle(context: RequestContext) -> Response:
    """Return the standalone browser bundle."""
    return _create_script_response("viewfinder.js", context.request.headers)


async def get_helpers_bundle(context: RequestContext) -> Response:
    """Return the bundle of predefined page actions."""
    return _create_script_response("viewfinder-helpers.js", context.request.headers)


def _create_script_response(file_name: str, request_headers: Headers) -> Response:
    path = _STATIC_DIRECTORY / file_name
    script = _load_script(path, path.stat().st_mtime_ns)
    headers = {
        "etag": script.etag,
        "cache-control": "no-cache",
        "vary": "accept-encoding",
        "x-content-type-options": "nosniff",
    }
    if script.etag in request_headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    body = script.content
    if "gzip" in request_headers.get("accept-encoding", ""):
        body = script.gzipped_content
        headers["content-encoding"] = "gzip"
    return Response(body, media_type="text/javascript", headers=headers)


class _Script(NamedTuple):
    content: bytes
    gzipped_content: bytes
    etag: str


@functools.lru_cache(maxsize=2)
def _load_script(path: Path, modified_ns: int) -> _Script:
    """Read and compress a bundle. `modified_ns` only invalidates the cache after a rebuild."""
    content = path.read_bytes()
    etag = f'W/"{hashlib.sha256(content).hexdigest()[:16]}"'
    return _Script(content, gzip.compress(content), etag)


BUNDLE_ENDPOINTS = (
    Endpoint("GET", "/viewfinder.js", get_main_bundle, operation_id="bundle", public=True),
    Endpoint(
        "GET", "/viewfinder-helpers.js", get_helpers_bundle, operation_id="helpers", public=True
    ),
)
CHAT_PAGE_ENDPOINT = Endpoint("GET", "/", get_chat_page, operation_id="chat_page", public=True)
INSPECTOR_REDIRECT_ENDPOINT = Endpoint(
    "GET", "/inspector", redirect_to_inspector, operation_id="to_inspector", public=True
)
