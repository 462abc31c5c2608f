"""The WebSocket transport. Each frame is handled as an HTTP request, by the same endpoints."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from starlette import status
from starlette.responses import Response
from starlette.types import Message, Scope
from starlette.websockets import WebSocket, WebSocketDisconnect

from viewfinder.gateway.errors import BadRequestError, ForbiddenError, RateLimitError, Refusal
from viewfinder.gateway.limits import Limits
from viewfinder.gateway.origins import OriginPolicy
from viewfinder.gateway.parsing import convert_value, parse_json
from viewfinder.gateway.protocol import SocketEvents, SocketRequest, SocketResponse
from viewfinder.gateway.responses import create_error_response, create_json_response
from viewfinder.gateway.router import EndpointRouter
from viewfinder.gateway.streams import EventStream

SOCKET_PATH = "/ws"
IDLE_TIMEOUT = 30.0

_MAX_CONCURRENT_REQUESTS = 100
_UNKNOWN_REQUEST_ID = 0


async def serve_socket(
    socket: WebSocket, *, router: EndpointRouter, origin_policy: OriginPolicy, limits: Limits
) -> None:
    """Check the handshake's Host and Origin, and serve `socket` until either side closes it."""
    try:
        origin_policy.check_host(socket.headers)
        origin_policy.check_origin(socket.headers)
    except ForbiddenError:
        await socket.close()
        return
    await socket.accept()
    await _SocketConnection(socket, router, limits).serve_requests()


@dataclass(frozen=True, slots=True)
class _ActiveRequest:
    task: asyncio.Task[None]
    cancelled: asyncio.Event
    """Ends the request's stream. Any other request runs to completion, as it does over HTTP."""


class _SocketConnection:
    """One accepted WebSocket, which multiplexes concurrent requests by their ids."""

    def __init__(self, socket: WebSocket, router: EndpointRouter, limits: Limits) -> None:
        self._socket = socket
        self._router = router
        self._limits = limits
        self._requests: dict[int, _ActiveRequest] = {}

    async def serve_requests(self) -> None:
        try:
            close_code = await self._read_frames()
        finally:
            for request in self._requests.values():
                request.cancelled.set()
            tasks = [request.task for request in self._requests.values()]
            await asyncio.gather(*tasks, return_exceptions=True)
        if close_code is not None:
            await self._socket.close(close_code)

    async def _read_frames(self) -> int | None:
        """Dispatch frames. Return the code to close with, or None if the client disconnected."""
        while True:
            try:
                async with asyncio.timeout(IDLE_TIMEOUT):
                    message = await self._socket.receive()
            except TimeoutError:
                if self._requests:
                    continue
                return status.WS_1000_NORMAL_CLOSURE
            if message["type"] == "websocket.disconnect":
                return None
            data = message.get("bytes") or (message.get("text") or "").encode()
            if len(data) > self._limits.body_bytes:
                return status.WS_1009_MESSAGE_TOO_BIG
            try:
                # The frame adds one level of nesting around the body.
                frame = convert_value(parse_json(data, self._limits.nesting + 1), SocketRequest)
            except Refusal as refusal:
                await self._send_error(_UNKNOWN_REQUEST_ID, refusal)
                return status.WS_1008_POLICY_VIOLATION
            await self._dispatch_frame(frame)

    async def _dispatch_frame(self, frame: SocketRequest) -> None:
        if frame.method == "CANCEL":
            if request := self._requests.get(frame.id):
                request.cancelled.set()
        elif frame.id in self._requests:
            await self._send_error(frame.id, BadRequestError("That id is in use."))
        elif len(self._requests) >= _MAX_CONCURRENT_REQUESTS:
            message = f"A socket carries {_MAX_CONCURRENT_REQUESTS} requests at once."
            await self._send_error(frame.id, RateLimitError(message))
        else:
            cancelled = asyncio.Event()
            task = asyncio.create_task(self._handle_request(frame, cancelled))
            self._requests[frame.id] = _ActiveRequest(task, cancelled)

    async def _handle_request(self, frame: SocketRequest, cancelled: asyncio.Event) -> None:
        async def receive_body() -> Message:
            body = b"" if frame.body is None else msgspec.json.encode(frame.body)
            return {"type": "http.request", "body": body}

        try:
            scope = _build_http_scope(self._socket.scope, frame)
            response = await self._router.get_response(scope, receive_body)
            if isinstance(response, EventStream):
                transport = _SocketTransport(self._socket, frame.id, cancelled)
                response = await _run_stream(response, transport)
        finally:
            del self._requests[frame.id]
        await self._send_response(frame.id, response)

    async def _send_error(self, request_id: int, refusal: Refusal) -> None:
        await self._send_response(request_id, create_error_response(refusal))

    async def _send_response(self, request_id: int, response: Response) -> None:
        if response.media_type != "application/json":
            refusal = BadRequestError("That is not JSON. Fetch it over HTTP.")
            response = create_error_response(refusal)
        body = msgspec.Raw(bytes(response.body))
        frame = SocketResponse(id=request_id, status=response.status_code, body=body)
        with contextlib.suppress(OSError):
            async with asyncio.timeout(self._limits.stall_seconds):
                await _send_frame(self._socket, frame)


@dataclass(frozen=True, slots=True)
class _SocketTransport:
    """A `StreamTransport` that sends `SocketEvents` frames for one request."""

    socket: WebSocket
    request_id: int
    cancelled: asyncio.Event

    async def start_stream(self) -> None:
        """Do nothing: a stream has no header frame."""

    async def send_batch(self, batch: Sequence[Any]) -> None:
        # Raw bytes are markers for server-sent events, and are not JSON.
        events = [event for event in batch if type(event) is not bytes]
        await _send_frame(self.socket, SocketEvents(id=self.request_id, events=events))

    async def send_heartbeat(self) -> None:
        """Do nothing: the ASGI server pings the socket."""

    async def wait_for_disconnect(self) -> None:
        await self.cancelled.wait()


async def _run_stream(stream: EventStream, transport: _SocketTransport) -> Response:
    """Send the events of `stream`, and return the response that ends its request."""
    try:
        await stream.send_events(transport)
    except Refusal as refusal:
        return create_error_response(refusal)
    return create_json_response(None)


def _build_http_scope(socket_scope: Scope, frame: SocketRequest) -> Scope:
    """Return the ASGI scope of the HTTP request that is equivalent to `frame`."""
    path, _, query = frame.path.partition("?")
    headers = list(socket_scope["headers"])
    if frame.token is not None:
        headers.insert(0, (b"authorization", f"Bearer {frame.token}".encode()))
    return {
        **socket_scope,
        "type": "http",
        "scheme": "https" if socket_scope.get("scheme") == "wss" else "http",
        "method": frame.method,
        "path": socket_scope["path"].removesuffix(SOCKET_PATH) + unquote(path),
        "query_string": quote(query, safe="=&%+").encode(),
        "headers": headers,
    }


async def _send_frame(socket: WebSocket, frame: SocketEvents | SocketResponse) -> None:
    try:
        await socket.send_text(msgspec.json.encode(frame).decode())
    except (WebSocketDisconnect, RuntimeError) as error:  # RuntimeError follows a close.
        raise ConnectionResetError from error
