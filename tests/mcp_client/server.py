"""A real MCP server. Run `server.py stdio [legacy]`, or call `run_server` with a socket."""

import asyncio
import io
import os
import signal
import sys
from base64 import b64encode
from dataclasses import dataclass

import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.message import SessionMessage
from pydantic import BaseModel
lazy from PIL import Image


@dataclass
class ServerState:
    is_legacy: bool = False
    """Whether to behave as a server from before protocol 2026-07-28."""
    was_cancelled: bool = False
    note: str = "first"
    background_task: asyncio.Task | None = None


class Address(BaseModel):
    city: str


class Order(BaseModel):
    to: Address


server = MCPServer("shop", instructions="Prices are in euros.", log_level="CRITICAL")
state = ServerState()


@server.tool()
def add_numbers(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def get_pid() -> int:
    return os.getpid()


@server.tool()
def ship_order(order: Order) -> str:
    return order.to.city


def add_constant_tool(name, result):
    server.add_tool(lambda: result, name=name)


for unusual_name in ("docs.find", "docs_find", "9" + "x" * 100):
    add_constant_tool(unusual_name, result=unusual_name)


@server.tool()
async def count_steps(context: Context) -> str:
    for step in (1, 2):
        await context.report_progress(step, 2, f"step {step}")
    return "counted"


@server.tool()
async def replace_tool(context: Context, old_name: str, new_name: str) -> str:
    add_constant_tool(new_name, result="new")
    server.remove_tool(old_name)
    if state.is_legacy:
        await context.session.send_tool_list_changed()
    else:
        await context.notify_tools_changed()
    return "replaced"


@server.tool()
async def replace_tool_on_signal(context: Context, old_name: str, new_name: str) -> int:
    """Return the process id, and replace the tool when that process receives SIGUSR1."""

    def start_replacement():
        state.background_task = asyncio.create_task(replace_tool(context, old_name, new_name))

    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, start_replacement)
    return os.getpid()


@server.tool()
async def block_forever(context: Context) -> str:
    await context.report_progress(0)
    try:
        await asyncio.Event().wait()
    finally:
        state.was_cancelled = True


@server.tool()
def was_cancelled() -> bool:
    return state.was_cancelled


@server.tool()
def crash_process() -> str:
    os._exit(1)


@server.tool()
def return_error() -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text="Out of stock.")], is_error=True)


@server.tool()
def get_media() -> types.CallToolResult:
    """Return a valid image, a corrupt image and audio."""
    png = io.BytesIO()
    Image.new("RGB", (4, 4)).save(png, "PNG")
    content = [
        types.ImageContent(data=b64encode(png.getvalue()).decode(), mime_type="image/png"),
        types.ImageContent(data="AAAA", mime_type="image/png"),
        types.AudioContent(data="AAAA", mime_type="audio/wav"),
    ]
    return types.CallToolResult(content=content)


@server.tool()
def get_setting(context: Context, name: str) -> str:
    """Return a request header or, over stdio, an environment variable."""
    return (context.headers or os.environ).get(name, "unset")


@server.tool(annotations=types.ToolAnnotations(destructive_hint=True))
def erase_note() -> str:
    state.note = "erased"
    return "erased"


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def get_status() -> str:
    return "healthy"


@server.resource("shop://note", description="The note")
def read_note() -> str:
    return state.note


@server.resource("shop://item/{id}")
def read_item(id: str) -> str:
    return f"item {id}"


async def list_invalid_tool(context, call_next):
    """Middleware that adds a tool whose schema has a dangling reference."""
    result = await call_next(context)
    if context.method == "tools/list":
        schema = {"type": "object", "properties": {"a": {"$ref": "#/$defs/Missing"}}}
        result["tools"].append({"name": "invalid_schema", "inputSchema": schema})
    return result


async def reject_discovery(context, call_next):
    """Middleware for a legacy server, which does not implement `server/discover`."""
    if context.method == "server/discover":
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    return await call_next(context)


def reject_first_message(run):
    """Wrap `run` to reject `server/discover` before the SDK reads it.

    On a stream, the SDK chooses the protocol version from the first message that it reads.
    """

    async def run_after_rejection(read_stream, write_stream, *arguments):
        request = (await read_stream.receive()).message
        error = types.ErrorData(code=types.METHOD_NOT_FOUND, message="Method not found")
        response = types.JSONRPCError(jsonrpc="2.0", id=request.id, error=error)
        await write_stream.send(SessionMessage(response))
        await run(read_stream, write_stream, *arguments)

    return run_after_rejection


def reject_wrong_token(app):
    """Wrap the ASGI `app` to respond with 401 to the bearer token `wrong-token`."""

    async def handle_request(scope, receive, send):
        if (b"authorization", b"Bearer wrong-token") in scope.get("headers", ()):
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})
        else:
            await app(scope, receive, send)

    return handle_request


def run_server(transport, is_legacy=False, listener=None):
    """Serve over `stdio`, or over `http` or `sse` on the socket `listener`."""
    state.is_legacy = is_legacy
    server.middleware.append(list_invalid_tool)
    if is_legacy:
        server.middleware.append(reject_discovery)
        if transport != "http":
            server._lowlevel_server.run = reject_first_message(server._lowlevel_server.run)
    if transport == "stdio":
        server.run()
        return
    app = server.sse_app(sse_path="/mcp") if transport == "sse" else server.streamable_http_app()
    config = uvicorn.Config(reject_wrong_token(app), log_level="critical")
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    run_server(sys.argv[1], is_legacy="legacy" in sys.argv)
