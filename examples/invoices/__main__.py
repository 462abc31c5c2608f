"""Serve the invoices app on this machine, and open it in a browser."""

import argparse
import asyncio
import contextlib
import socket
import sys
import tempfile
import webbrowser
from pathlib import Path

import uvicorn

from examples.invoices.app import create_app
from viewfinder import ViewfinderError
from viewfinder.models import LocalModel, resolve_model

DEFAULT_PORT = 8000


def open_listener(port: int | None) -> socket.socket:
    """Listen on `port`. If it is None, use the default port, or a free one if that is in use."""
    try:
        listener = socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return open_listener(0)
        sys.exit(f"Cannot listen on port {port}: {error}. Choose another with --port.")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Do not buffer events.
    return listener


async def serve_app(
    options: argparse.Namespace, listener: socket.socket, data_directory: Path
) -> None:
    model = resolve_model(options.model)
    if isinstance(model, LocalModel):
        await model.server()  # Otherwise the first message would wait for the download.
    config = uvicorn.Config(create_app(model, data_directory), log_level="warning")
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    print(f"The invoices app is at {url} (Ctrl-C stops it)", flush=True)
    if not options.no_open:
        # A browser that runs in the terminal would block the server.
        asyncio.get_running_loop().run_in_executor(None, webbrowser.open, url)
    try:
        await uvicorn.Server(config).serve([listener])
    finally:
        await model.aclose()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.invoices", description=__doc__)
    parser.add_argument("--model", default="local", help="such as openai:gpt-5 (default: local)")
    parser.add_argument("--port", type=int, help=f"default: {DEFAULT_PORT}, or a free one")
    parser.add_argument("--no-open", action="store_true", help="do not open a browser")
    options = parser.parse_args()
    with open_listener(options.port) as listener, tempfile.TemporaryDirectory() as data_directory:
        try:
            with contextlib.suppress(KeyboardInterrupt):
                asyncio.run(serve_app(options, listener, Path(data_directory)))
        except ViewfinderError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
