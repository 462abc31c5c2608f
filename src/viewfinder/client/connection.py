"""HTTP requests to a gateway, and event streams that reconnect."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Mapping, Sequence
from contextlib import aclosing
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from viewfinder import NotAllowedError, UsageError, ViewfinderError, WaitClosedError, to_json
from viewfinder.gateway import protocol

type QueryParams = Mapping[str, str | int | None]
"""Parameters whose value is None are omitted."""

_CONNECT_TIMEOUT = 10
_READ_TIMEOUT = 60
_KEEP_ALIVE_TIMEOUT = 2
"""Less than uvicorn's five seconds, so that no POST uses a connection that is being closed."""
_RECONNECT_DELAYS = (0.1, 0.25, 0.5, 1, 2, 4, 8)
_RETRYABLE_STATUSES = frozenset({429, 502, 503, 504})
_DATA_PREFIX = b"data: "
_decode_event = msgspec.json.Decoder(protocol.ClientEvent).decode


class GatewayError(ViewfinderError):
    """A gateway rejected a request, or could not be reached.

    Attributes:
        status: The HTTP status code, or None if there was no valid response.
        code: The protocol's error code, if the response had one.
    """

    def __init__(self, message: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class GatewayConnection:
    """One user's connection pool for a gateway, and the tasks that use it.

    Args:
        url: The gateway's base URL. Its `token` query parameter is the default for `token`.
        token: The bearer token.
        headers: Headers to send with each request.

    Raises:
        UsageError: `url` is not an HTTP or HTTPS URL.
    """

    def __init__(self, url: str, token: str | None, headers: Mapping[str, str]) -> None:
        parsed_url = URL(url)
        if parsed_url.scheme not in ("http", "https") or not parsed_url.host:
            raise UsageError("A gateway's URL must start with http:// or https:// and a host.")
        # Error messages include `base_url`, so it must hold no credentials.
        self.base_url = parsed_url.with_query(None).with_fragment(None).with_user(None)
        self._headers = dict(headers)
        token = (token or parsed_url.query.get("token", "")).strip()
        if token:
            self._headers["authorization"] = f"Bearer {token}"
        self._session: aiohttp.ClientSession | None = None
        self._tasks: set[asyncio.Task[Any]] = set()

    async def send_request[T](
        self,
        method: str,
        path: Sequence[str],
        result_type: type[T],
        *,
        body: object = None,
        query: QueryParams = frozendict(),
    ) -> T:
        """Send one request, and return its decoded response.

        Args:
            method: The HTTP method.
            path: The segments of the path under the base URL.
            result_type: The type of the response's JSON.
            body: A value to send as JSON, or `bytes` to send unchanged.
            query: The query parameters.

        Raises:
            GatewayError: The gateway is unreachable, or rejected the request.
            WaitClosedError: The request answers a wait that is not open.
            NotAllowedError: The user may not make the request.
        """
        data = body if body is None or type(body) is bytes else msgspec.json.encode(to_json(body))
        try:
            async with await self._open_response(method, path, data, query) as response:
                return msgspec.json.decode(await response.read(), type=result_type)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._create_unreachable_error(error) from error
        except msgspec.DecodeError:
            message = f"The response from {self.base_url} is not a gateway's. Check the URL."
            raise GatewayError(message) from None

    async def stream_events(
        self, conversation_id: str, after: int, until: int | None
    ) -> AsyncGenerator[list[protocol.ClientEvent]]:
        """Yield batches of the events after the cursor `after`, and up to `until` if it is set.

        A stream that breaks is reopened, with no logged event lost or repeated.

        Raises:
            GatewayError: The gateway rejected the request, or every reconnection failed.
        """
        failure_count = 0
        while True:
            try:
                async with aclosing(self._read_stream(conversation_id, after, until)) as batches:
                    async for batch in batches:
                        failure_count = 0
                        after = max(after, *(event.seq or 0 for event in batch))
                        yield batch
                if until is not None:
                    return
            except (aiohttp.ClientError, TimeoutError) as error:
                if failure_count >= len(_RECONNECT_DELAYS):
                    raise self._create_unreachable_error(error) from error
            except GatewayError as error:
                is_retryable = error.status in _RETRYABLE_STATUSES
                if not is_retryable or failure_count >= len(_RECONNECT_DELAYS):
                    raise
            await asyncio.sleep(_RECONNECT_DELAYS[min(failure_count, len(_RECONNECT_DELAYS) - 1)])
            failure_count += 1

    def start_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `coroutine` until it ends or `aclose` is called. The task need not be awaited."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._remove_task)
        return task

    async def aclose(self) -> None:
        """Cancel the tasks and close the connections. A later request opens new connections."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if session := self._session:
            self._session = None
            await session.close()

    def _remove_task(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Marks any exception as retrieved, so that asyncio does not log it.

    async def _read_stream(
        self, conversation_id: str, after: int, until: int | None
    ) -> AsyncGenerator[list[protocol.ClientEvent]]:
        """Yield the non-empty batches of one server-sent event response."""
        path = ["conversations", conversation_id, "events"]
        query = {"after": after, "until": until}
        async with await self._open_response("GET", path, None, query) as response:
            # aiohttp's `readline` limits the length of a line, and an event can be any size.
            incomplete_line: list[bytes] = []
            async for chunk in response.content.iter_any():
                complete_part, newline, remainder = chunk.rpartition(b"\n")
                if newline:
                    batch = _decode_events(b"".join([*incomplete_line, complete_part]))
                    incomplete_line = []
                    if batch:
                        yield batch
                incomplete_line.append(remainder)

    async def _open_response(
        self, method: str, path: Sequence[str], data: bytes | None, query: QueryParams
    ) -> aiohttp.ClientResponse:
        """Send a request, and return the unread response if its status is 200."""
        for segment in path:
            if segment in ("", ".", "..") or "/" in segment:
                raise UsageError(
                    "An id or a name for a gateway must be one path segment, not empty and with "
                    f"no slash, got {segment!r}."
                )
        response = await self._ensure_session().request(
            method,
            self.base_url.joinpath(*path),
            data=data,
            params={name: value for name, value in query.items() if value is not None},
            allow_redirects=False,
        )
        if response.status == 200:
            return response
        async with response:
            raise _parse_error_response(response.status, await response.read())

    def _ensure_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                headers=self._headers,
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_TIMEOUT),
                timeout=aiohttp.ClientTimeout(
                    sock_connect=_CONNECT_TIMEOUT, sock_read=_READ_TIMEOUT
                ),
            )
        return self._session

    def _create_unreachable_error(self, cause: Exception) -> GatewayError:
        return GatewayError(
            f"Cannot reach {self.base_url} ({type(cause).__name__}). Check that the gateway runs."
        )


def _decode_events(lines: bytes) -> list[protocol.ClientEvent]:
    return [
        _decode_event(line.removeprefix(_DATA_PREFIX))
        for line in lines.split(b"\n")
        if line.startswith(_DATA_PREFIX)
    ]


def _parse_error_response(status: int, body: bytes) -> ViewfinderError:
    """Return the exception for an error response: the local type, where there is one."""
    try:
        error = msgspec.json.decode(body, type=protocol.ErrorBody).error
    except msgspec.DecodeError:
        return GatewayError(f"The server answered {status}. Check the gateway's URL.", status)
    match error.code:
        case "wait_closed":
            return WaitClosedError(error.message)
        case "forbidden":
            return NotAllowedError(error.message)
        case _:
            return GatewayError(error.message, status, error.code)
