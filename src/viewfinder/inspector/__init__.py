"""A web page that shows what the model saw on each tick, and recordings of conversations."""

from viewfinder.inspector.access import TenantAccess
from viewfinder.inspector.diff import Change, diff_lines, diff_parts, format_content
from viewfinder.inspector.recording import Recording

# These need the `server` extra, which recordings do not.
lazy from viewfinder.inspector.app import Inspector
lazy from viewfinder.inspector.server import serve_inspector

__all__ = [
    "Change",
    "Inspector",
    "Recording",
    "TenantAccess",
    "diff_lines",
    "diff_parts",
    "format_content",
    "serve_inspector",
]
