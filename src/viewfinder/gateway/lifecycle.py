"""The tasks that run for as long as a gateway does."""

import asyncio
import contextvars
import signal

from viewfinder import work
from viewfinder.gateway.service import Service
from viewfinder.gateway.streams import StreamRegistry

_SHUTDOWN_POLL_INTERVAL = 0.1


def start_service(service: Service) -> None:
    """Start the worker and the shutdown monitor of `service` on the running event loop."""
    service.streams.accept_streams()
    coroutines = (
        work(*service.registry.unique_agents),
        _close_streams_on_shutdown(service.streams),
    )
    for coroutine in coroutines:
        # A request may start the gateway. These tasks must not inherit its context variables.
        contextvars.Context().run(service.start_task, coroutine)


async def _close_streams_on_shutdown(streams: StreamRegistry) -> None:
    """Close all streams when uvicorn begins to shut down. Does nothing under other servers.

    uvicorn waits for open responses before it sends the lifespan shutdown event, and an event
    stream never ends. Its SIGTERM handler is a bound method of the server, whose `should_exit`
    flag is the only earlier indication.
    """
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    if server is None or not hasattr(server, "should_exit"):
        return
    while not server.should_exit:
        await asyncio.sleep(_SHUTDOWN_POLL_INTERVAL)
    streams.close_streams()
