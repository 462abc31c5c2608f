"""The model protocol."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, Self, Unpack

from viewfinder.records.calls import Reply, Request, Settings, check_settings
from viewfinder.records.content import ToolSpec
from viewfinder.records.interchange import Prompt, to_messages
from viewfinder.records.live import ModelEvent
from viewfinder.records.text import TextLike, render_text

type Emit = Callable[[ModelEvent], None]


class LanguageModel(ABC):
    """The base class of all models. A subclass sets `name` and implements `complete`."""

    name: str = "model"

    @abstractmethod
    async def complete(self, request: Request, emit: Emit) -> Reply:
        """Return the reply to `request`, passing each delta to `emit` as it arrives.

        Raises:
            ModelError: The call failed.
        """

    @property
    def context_window(self) -> int | None:
        """The maximum token count of a request and its reply, or None if it is unknown."""
        return None

    async def find_window(self) -> int | None:
        """Return `context_window` without blocking the event loop on a slow lookup."""
        return self.context_window

    async def aclose(self) -> None:  # noqa: B027
        """Close idle connections. Calls in progress complete, and the model remains usable."""

    async def generate(
        self,
        prompt: Prompt,
        *,
        system: TextLike = "",
        tools: Sequence[ToolSpec | Any] = (),
        **settings: Unpack[Settings],
    ) -> Reply:
        """Call the model once, and return its reply.

        Args:
            prompt: The input, in any form that `to_messages` accepts.
            system: The system text.
            tools: `ToolSpec`s or `@tool` functions. They are offered, but not run.
            **settings: Call settings, such as `temperature`.

        Raises:
            ModelError: The call failed.
            UsageError: `prompt` or a setting is invalid.
            TypeError: A tool is neither a `ToolSpec` nor a `@tool` function.
        """
        request = _build_request(prompt, system, tools, settings)
        return await self.complete(request, lambda event: None)

    async def stream(
        self,
        prompt: Prompt,
        *,
        system: TextLike = "",
        tools: Sequence[ToolSpec | Any] = (),
        **settings: Unpack[Settings],
    ) -> AsyncIterator[ModelEvent | Reply]:
        """Yield each delta and then the `Reply`. Parameters and errors are those of `generate`."""
        events: asyncio.Queue[ModelEvent | None] = asyncio.Queue()
        request = _build_request(prompt, system, tools, settings)
        call = asyncio.create_task(self.complete(request, events.put_nowait))
        call.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                yield event
            yield call.result()
        finally:
            call.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _build_request(
    prompt: Prompt, system: TextLike, tools: Sequence[Any], settings: Settings
) -> Request:
    check_settings(settings)
    specs = [getattr(tool, "spec", tool) for tool in tools]
    if not all(isinstance(spec, ToolSpec) for spec in specs):
        raise TypeError("A model takes ToolSpecs or @tool functions. Wrap a function as tool(f).")
    return Request(to_messages(prompt), system=render_text(system), tools=specs, settings=settings)
