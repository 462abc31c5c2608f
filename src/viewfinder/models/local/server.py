"""llama.cpp's HTTP server, running in this process on a loopback port."""

import atexit
import importlib.util
import json
import os
import secrets
import threading
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

lazy import xllamacpp

from viewfinder.extras import describe_missing_extra
from viewfinder.models.local.control_tokens import TokenEscapes, build_token_escapes
from viewfinder.models.local.files import resolve_model_file
from viewfinder.models.throttle import Throttle
from viewfinder.records.errors import ModelError, UsageError

_REQUIRED_MODULES = ("filelock", "gguf", "huggingface_hub", "xllamacpp")
_SILENT_VERBOSITY = -1
_PROMPT_CACHE_MIB = 1024
_MAX_DEFAULT_THREADS = 8


@dataclass(frozen=True)
class LocalServer:
    """A running server for `/v1/chat/completions`, `/v1/responses` and `/v1/messages`."""

    url: str
    """The root URL, such as `http://127.0.0.1:40123`, without `/v1`."""
    api_key: str = field(repr=False)
    """The random key that the server requires."""
    path: Path
    """The loaded GGUF file."""
    context_window: int
    """The context window that llama.cpp allocated, in tokens."""


@dataclass(frozen=True)
class SharedServer:
    """A server, with the state that all of its `LocalModel` clients share."""

    server: LocalServer
    token_escapes: TokenEscapes
    throttle: Throttle = field(default_factory=lambda: Throttle(max_concurrency=1))
    """Queues requests here, because one queued in llama.cpp would block process exit forever."""


class _ServerConfig(NamedTuple):
    """Models with equal configurations share a server."""

    model_path: Path
    context_window: int
    thread_count: int | None


_servers_lock = threading.Lock()
_servers_by_config: dict[_ServerConfig, SharedServer] = {}
_native_servers: list[xllamacpp.Server] = []
# A native server stops when its last reference is dropped. That must happen before the teardown
# of the interpreter and of llama.cpp.
atexit.register(_native_servers.clear)


def start_server(
    spec: str | None, context_window: int, thread_count: int | None
) -> Future[SharedServer]:
    """Download and load a model in a thread, or reuse the server that has it loaded.

    Args:
        spec: The model file, as `resolve_model_file` accepts it.
        context_window: The context window to request, in tokens.
        thread_count: The number of inference threads, or None for the default.

    Returns:
        A future that cannot be cancelled. It fails with `UsageError` if the `local` extra is not
        installed, and with `ModelError` if the file cannot be found or loaded.
    """
    future: Future[SharedServer] = Future()
    future.set_running_or_notify_cancel()  # One caller's cancellation must not affect the others.

    def resolve_future() -> None:
        try:
            _check_extra_installed()
            config = _ServerConfig(resolve_model_file(spec), context_window, thread_count)
            with _servers_lock:
                if config not in _servers_by_config:
                    _servers_by_config[config] = _create_server(config)
            future.set_result(_servers_by_config[config])
        except Exception as error:
            future.set_exception(error)

    # Python joins an executor's threads at exit, so Ctrl-C would have to wait for a download.
    threading.Thread(target=resolve_future, name="viewfinder-local-model", daemon=True).start()
    return future


def _check_extra_installed() -> None:
    """Raise `UsageError` if a module of the `local` extra is missing, without importing any."""
    missing_modules = [name for name in _REQUIRED_MODULES if not importlib.util.find_spec(name)]
    if missing_modules:
        module_names = ", ".join(missing_modules)
        raise UsageError(describe_missing_extra("The local model", "local", module_names))


def _create_server(config: _ServerConfig) -> SharedServer:
    api_key = secrets.token_urlsafe(32)
    parameters = _build_parameters(config, api_key)
    try:
        native_server = xllamacpp.Server(parameters)
    except RuntimeError as error:
        raise ModelError(
            f"llama.cpp could not load {config.model_path}. If the file is corrupt or truncated, "
            "delete it and download it again. Otherwise check that it is a GGUF chat model that "
            "fits in memory.",
            kind="invalid_request",
        ) from error
    _native_servers.append(native_server)
    url = native_server.listening_address
    server = LocalServer(
        url=url,
        api_key=api_key,
        path=config.model_path,
        context_window=_fetch_context_window(url, api_key),
    )
    return SharedServer(server, build_token_escapes(config.model_path))


def _build_parameters(config: _ServerConfig, api_key: str) -> xllamacpp.CommonParams:
    parameters = xllamacpp.CommonParams()
    parameters.model.path = str(config.model_path)
    parameters.model_alias = {config.model_path.stem}
    parameters.hostnames = ["127.0.0.1"]
    parameters.port = 0
    parameters.api_keys = [api_key]
    parameters.ui = False
    parameters.verbosity = _SILENT_VERBOSITY
    parameters.n_ctx = config.context_window
    parameters.n_parallel = 1  # Requests run serially, so each has the whole context window.
    parameters.n_batch = 256  # An abort or an exit waits for the current batch.
    parameters.sse_ping_interval = 1  # An open stream detects an exit only when it writes.
    parameters.cache_ram_mib = _PROMPT_CACHE_MIB
    parameters.fit_params = False  # Fitting loads the model twice, and loading holds the GIL.
    thread_count = config.thread_count or _get_default_thread_count()
    parameters.cpuparams.n_threads = thread_count
    parameters.cpuparams_batch.n_threads = thread_count
    return parameters


def _get_default_thread_count() -> int:
    """Return half the CPU count: llama.cpp's threads busy-wait, and are slow on a shared core."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        return 1
    cpu_count = os.process_cpu_count() or 1
    return min(max(cpu_count // 2, 1), _MAX_DEFAULT_THREADS)


def _fetch_context_window(url: str, api_key: str) -> int:
    """Return the allocated window. llama.cpp rounds it up, and caps it at the trained length."""
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("GET", "/v1/models", headers={"Authorization": f"Bearer {api_key}"})
        model_list = json.load(connection.getresponse())
    return int(model_list["data"][0]["meta"]["n_ctx"])
