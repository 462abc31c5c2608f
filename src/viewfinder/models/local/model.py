"""The local model: a Chat Completions client of an in-process llama.cpp server."""

import asyncio
import os
from concurrent.futures import Future
from copy import replace
from typing import Unpack

from viewfinder.models.encoding import merge_objects
from viewfinder.models.local.control_tokens import EscapingChatModel
from viewfinder.models.local.server import LocalServer, SharedServer, start_server
from viewfinder.models.schemas import append_schema_instruction, build_openai_format
from viewfinder.records.calls import Reply, Request, Settings, check_settings
from viewfinder.records.content import Json, Message
from viewfinder.records.errors import UsageError
from viewfinder.records.live import TextDelta
from viewfinder.records.model import Emit, LanguageModel

_BASE_SETTINGS: Settings = {
    "timeout": 1800,  # Evaluating a prompt on a CPU can take minutes.
    "max_retries": 1,
    # llama.cpp closes the connection after a stream without saying so, and reusing it would fail.
    "headers": {"connection": "close"},
}
# With sampling, a tiny model misses tool calls. Only `max_tokens` ends its repetition loops.
_DEFAULT_MODEL_SETTINGS: Settings = {**_BASE_SETTINGS, "temperature": 0, "max_tokens": 1024}


class LocalModel(LanguageModel):
    """A GGUF model that runs in this process. It is downloaded and loaded on first use.

    Args:
        spec: `PATH.gguf`, or `OWNER/REPO/FILE.gguf` on Hugging Face. The default is
            Granite 4.0 350M, which is sufficient for demos and tests.
        context_window: The number of tokens to allocate memory for.
        threads: The number of inference threads. The default is half the CPUs, or one in CI.
        **settings: The default call settings, such as `temperature`.

    Raises:
        UsageError: `spec` is not a GGUF file name, a number is below 1, or a setting is unknown.
    """

    def __init__(
        self,
        spec: str | os.PathLike[str] | None = None,
        *,
        context_window: int = 16384,
        threads: int | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        check_settings(settings)
        self._spec = None if spec is None else os.fspath(spec)
        self.name = "local" if spec is None else f"local:{self._spec}"
        if self._spec is not None and not self._spec.lower().endswith(".gguf"):
            raise UsageError(
                f"{self.name!r} names no GGUF file. "
                "Use local, local:PATH.gguf or local:OWNER/REPO/FILE.gguf."
            )
        if context_window < 1:
            raise UsageError(f"context_window must be at least 1, got {context_window}.")
        if threads is not None and threads < 1:
            raise UsageError(f"threads must be at least 1, got {threads}.")
        self._context_window = context_window
        self._thread_count = threads
        defaults = _DEFAULT_MODEL_SETTINGS if spec is None else _BASE_SETTINGS
        self._settings = merge_objects(defaults, settings)
        self._server_future: Future[SharedServer] | None = None
        self._chat_model: EscapingChatModel | None = None

    @property
    def context_window(self) -> int:
        """The requested context window or, once the model is loaded, the allocated one."""
        return self._context_window

    async def server(self) -> LocalServer:
        """Load the model if it is not loaded, and return its server's URL and API key.

        Raises:
            ModelError: The model file cannot be found, downloaded or loaded.
            UsageError: The `local` extra is not installed.
        """
        shared_server = await self._ensure_server()
        return shared_server.server

    async def complete(self, request: Request, emit: Emit) -> Reply:
        """Return the reply to `request`, passing deltas to `emit`. The first call loads the model.

        Raises:
            ModelError: The model cannot be loaded, or the call failed.
            UsageError: The `local` extra is not installed, or a setting is unsupported.
        """
        shared_server = await self._ensure_server()
        if self._chat_model is None:
            self._chat_model = EscapingChatModel(
                self.name,
                base_url=f"{shared_server.server.url}/v1",
                api_key=shared_server.server.api_key,
                token_escapes=shared_server.token_escapes,
                **self._settings,
            )
        async with shared_server.throttle:
            if request.output and request.tools:
                return await _complete_in_two_calls(self._chat_model, request, request.output, emit)
            return await self._chat_model.complete(request, emit)

    async def aclose(self) -> None:
        """Close idle connections. The model stays loaded until the process exits."""
        if self._chat_model is not None:
            await self._chat_model.aclose()

    async def _ensure_server(self) -> SharedServer:
        """Return the running server, starting it on the first call and after a failed start."""
        future = self._server_future
        if future is None or (future.done() and future.exception()):
            future = start_server(self._spec, self._context_window, self._thread_count)
            self._server_future = future
        shared_server = await asyncio.wrap_future(future)
        self._context_window = shared_server.server.context_window
        return shared_server


async def _complete_in_two_calls(
    model: LanguageModel, request: Request, schema: Json, emit: Emit
) -> Reply:
    """Call `model` without `schema`. Unless it calls a tool, have it restate its answer as JSON.

    A schema that llama.cpp enforces prevents tool calls, and a small model ignores a schema that
    is only in the prompt. Both calls have the same tools and system text, so they share the cache.
    """
    unconstrained_request = replace(request, output=None)
    draft = await model.complete(unconstrained_request, lambda event: None)
    if draft.tool_calls:
        if draft.text:
            emit(TextDelta(draft.text))
        return draft

    instruction = Message.of("user", append_schema_instruction("", schema))
    response_format = {"type": "json_schema", "json_schema": build_openai_format(schema)}
    extra = merge_objects(request.settings.get("extra", {}), {"response_format": response_format})
    constrained_request = replace(
        unconstrained_request,
        messages=[*request.messages, draft.message, instruction],
        settings={**request.settings, "extra": extra},
    )
    reply = await model.complete(constrained_request, emit)
    return replace(reply, usage=draft.usage + reply.usage)
