"""The HTTP transport: sends one request to a provider and passes the response to a reader."""

import asyncio
import io
import json
import urllib.request
from collections.abc import Mapping

import aiohttp
from yarl import URL

from viewfinder.models.pool import ConnectionPool, acquire_pool
from viewfinder.models.provider_errors import parse_provider_error
from viewfinder.models.reader import ReplyReader
from viewfinder.models.sse import SSEParser
from viewfinder.records.errors import ModelError

MAX_REPLY_BYTES = 256 << 20
_MAX_SHORT_BODY_BYTES = 1 << 20
_MAX_UNCHUNKED_REQUEST_BYTES = 1 << 20  # aiohttp warns about a larger body that is not a stream.
_DISCONNECT_ERRORS = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")

_GET_TIMEOUT = 5
_TIMEOUT_TOLERANCE = 0.1
"""The fraction by which a read timeout may fire late, so that not every chunk reschedules it."""
_DRAIN_TIMEOUT = 0.25
"""Seconds to wait for the response to end after its last event, so the connection is reusable."""


class Endpoint:
    """A provider's URL, with its default headers and the proxy from the environment.

    Raises:
        ModelError: The proxy is not an HTTP or HTTPS proxy.
    """

    def __init__(self, url: URL, headers: Mapping[str, str]) -> None:
        self.url = url
        self._proxy = _find_proxy(url)
        self._origin = str(url.origin())
        self._headers = {"content-type": "application/json", **headers}

    async def post_request(
        self, body: bytes, headers: Mapping[str, str] | None, timeout: float, reader: ReplyReader
    ) -> None:
        """Send `body`, and pass the response to `reader` as it arrives.

        Args:
            body: The encoded JSON.
            headers: Headers that extend or override the default ones.
            timeout: The maximum number of seconds without data from the server.
            reader: Receives the events or the JSON body of the response.

        Raises:
            ModelError: The connection failed or timed out, or the server returned an error.
        """
        pool = acquire_pool()
        try:
            async with (
                asyncio.timeout(timeout * (1 + _TIMEOUT_TOLERANCE)) as deadline,
                await self._open_response(pool, body, headers) as response,
            ):
                if response.status < 300:
                    await _read_reply(response, reader, deadline, timeout)
                else:
                    await _handle_error_response(response, reader)
        except (aiohttp.ClientError, OSError) as error:  # `TimeoutError` is an `OSError`.
            if reader.is_done:
                return
            # The cause is suppressed, because aiohttp's errors contain the request's headers.
            if deadline.expired():
                raise ModelError(
                    f"The server was silent for {timeout:g} s. Increase timeout= to wait longer.",
                    kind="timeout",
                ) from None
            raise self._convert_connection_error(error) from None
        finally:
            await pool.release_reference()

    async def fetch_json(self, url: URL) -> object:
        """GET `url` on the same server. Return its JSON or text, or None if the request fails."""
        pool = acquire_pool()
        try:
            async with (
                asyncio.timeout(_GET_TIMEOUT),
                pool.session.get(
                    url, headers=self._headers, proxy=self._proxy, allow_redirects=False
                ) as response,
            ):
                return await _read_short_body(response)
        except aiohttp.ClientError, OSError:
            return None
        finally:
            await pool.release_reference()

    async def _open_response(
        self, pool: ConnectionPool, body: bytes, headers: Mapping[str, str] | None
    ) -> aiohttp.ClientResponse:
        """Send `body`, and return the response once its headers have arrived.

        A server may close an idle connection just as it is reused. The request is then sent once
        more, which does not count as a retry.
        """
        may_reuse_connection = self._origin in pool.connected_origins
        while True:
            try:
                response = await pool.session.post(
                    self.url,
                    data=body if len(body) <= _MAX_UNCHUNKED_REQUEST_BYTES else io.BytesIO(body),
                    headers={**self._headers, **headers} if headers else self._headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                )
            except _DISCONNECT_ERRORS:
                pool.connected_origins.discard(self._origin)
                if not may_reuse_connection:
                    raise
                may_reuse_connection = False
            else:
                pool.connected_origins.add(self._origin)
                return response

    def _convert_connection_error(self, error: Exception) -> ModelError:
        if isinstance(error, aiohttp.ClientPayloadError):
            return ModelError("The connection closed in the middle of the reply.", kind="stream")
        if isinstance(error, aiohttp.ClientResponseError):
            reason = f"{error.status} {error.message}"  # `str(error)` has the proxy's password.
        else:
            reason = str(error) or type(error).__name__
        route = f" through the proxy {self._proxy.origin()}" if self._proxy else ""
        return ModelError(
            f"Cannot reach {self._origin}{route}: {reason}. "
            "Check the base URL, and that the server is running.",
            kind="connection",
            retryable=not isinstance(error, aiohttp.ClientSSLError),
        )


def _find_proxy(url: URL) -> URL | None:
    """Return the environment's proxy for `url`, or None for a direct connection."""
    if url.host in _LOOPBACK_HOSTS:
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxy_url = URL(proxy if "://" in proxy else f"http://{proxy}")
    if proxy_url.scheme not in ("http", "https"):
        raise ModelError(
            f"A {proxy_url.scheme} proxy is not supported. Set {url.scheme.upper()}_PROXY to an "
            f"HTTP proxy, or add {url.host} to NO_PROXY.",
            kind="connection",
            retryable=False,
        )
    return proxy_url


async def _read_reply(
    response: aiohttp.ClientResponse, reader: ReplyReader, deadline: asyncio.Timeout, timeout: float
) -> None:
    """Pass a successful `response` to `reader`, extending `deadline` as long as data arrives."""
    content = response.content
    get_time = asyncio.get_running_loop().time
    reschedule_time = (deadline.when() or 0) - timeout
    parser: SSEParser | None = None
    json_body = bytearray()
    byte_count = 0
    while chunk := await content.readany():
        byte_count += len(chunk)
        if byte_count > MAX_REPLY_BYTES:
            message = f"The reply is larger than {MAX_REPLY_BYTES >> 20} MB."
            raise ModelError(message, kind="stream", retryable=False)

        now = get_time()
        if now > reschedule_time:
            reschedule_time = now + timeout * _TIMEOUT_TOLERANCE
            deadline.reschedule(reschedule_time + timeout)

        if parser is None:
            # Servers send wrong content types, so the first non-whitespace byte selects the format.
            if not json_body:
                chunk = chunk.lstrip()
            if json_body or not chunk or chunk.startswith((b"{", b"[")):
                json_body += chunk
                continue
            parser = SSEParser()

        reader.read_events(parser.parse_chunk(chunk))
        if reader.is_done:
            if not content.is_eof():
                deadline.reschedule(now + _DRAIN_TIMEOUT)
                await content.readany()
            return

    if parser is not None:
        reader.read_events(parser.flush_buffer())
    elif json_body:
        reader.read_body(bytes(json_body))


async def _read_short_body(response: aiohttp.ClientResponse) -> object:
    """Return the first `_MAX_SHORT_BODY_BYTES` of `response` as decoded JSON, or else as text."""
    try:
        body = await response.content.readexactly(_MAX_SHORT_BODY_BYTES)
    except asyncio.IncompleteReadError as error:
        body = error.partial
    text = body.decode(errors="replace")
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


async def _handle_error_response(response: aiohttp.ClientResponse, reader: ReplyReader) -> None:
    """Raise `ModelError` for a redirect or an error, unless `reader` recovers a reply from it."""
    if response.status < 400:
        location = response.headers.get("location", "").partition("?")[0]
        raise ModelError(
            f"HTTP {response.status}: the server redirects to {location!r}. Redirects are not "
            "followed, to protect the API key. If you trust that URL, pass it as base_url=.",
            kind="not_found",
            status=response.status,
        )
    payload = await _read_short_body(response)
    if not reader.recover_reply(payload):
        raise parse_provider_error(payload, response.status, response.headers)
