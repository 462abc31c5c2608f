"""A channel for any system that can post JSON. Both directions use Standard Webhooks signatures."""

import asyncio
import base64
import hashlib
import hmac
import time
from collections.abc import Mapping
from typing import override

import msgspec
lazy import aiohttp

from viewfinder import UsageError
from viewfinder.gateway import protocol
from viewfinder.gateway.adapters.channel import ChannelAdapter, Incoming
from viewfinder.gateway.adapters.outcome import Outcome
from viewfinder.gateway.errors import Refusal
from viewfinder.gateway.parsing import convert_value, parse_json

_BASE64_SECRET_PREFIX = "whsec_"
_MIN_KEY_BYTES = 16
_TIMESTAMP_TOLERANCE_SECONDS = 300
_MAX_TIMESTAMP_DIGITS = 20
_MAX_BODY_DEPTH = 16
_ATTEMPT_DELAYS = (0, 1, 5, 30)
_DELIVERY_TIMEOUT = 20


class _RequestBody(msgspec.Struct):
    user: protocol.Id
    text: str
    thread: protocol.Id | None = None


class Webhook(ChannelAdapter):
    """A channel that receives signed `{"user", "text", "thread"?}` and posts signed replies.

    Args:
        secret: The signing key: `whsec_` followed by base64, or any text of at least 16 bytes.
        reply_to: The URL to post each reply to.
        agent: The gateway's name for the agent that replies, or None for the default agent.
        tenant: The tenant of all of the channel's users. A request cannot choose another.

    Raises:
        UsageError: The key is shorter than 16 bytes.
    """

    def __init__(
        self, secret: str, *, reply_to: str, agent: str | None = None, tenant: str | None = None
    ) -> None:
        self._key = _decode_secret(secret)
        if len(self._key) < _MIN_KEY_BYTES:
            raise UsageError(
                f"The webhook's secret is too short: it needs {_MIN_KEY_BYTES} bytes, and has "
                f"{len(self._key)}. Generate one with secrets.token_hex()."
            )
        self._reply_url = reply_to
        self._tenant = tenant
        self.agent = agent

    def sign(self, id: str, body: bytes, timestamp: int | None = None) -> dict[str, str]:
        """Return the signature headers for a request.

        Args:
            id: The request's unique id. A request with a repeated id is logged once.
            body: The exact bytes of the request body.
            timestamp: The Unix time of signing. By default the current time.
        """
        if timestamp is None:
            timestamp = int(time.time())
        digest = hmac.digest(self._key, f"{id}.{timestamp}.".encode() + body, "sha256")
        return {
            "webhook-id": id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }

    @override
    async def read(self, headers: Mapping[str, str], body: bytes) -> Incoming:
        if not self._has_valid_signature(headers, body):
            raise Refusal(401, "unauthenticated", "The signature is missing, wrong or too old.")
        request = convert_value(parse_json(body, _MAX_BODY_DEPTH), _RequestBody)
        return Incoming(
            id=headers["webhook-id"],
            user=request.user,
            thread=request.thread or request.user,
            text=request.text,
            tenant=self._tenant,
        )

    def _has_valid_signature(self, headers: Mapping[str, str], body: bytes) -> bool:
        request_id = headers.get("webhook-id", "")
        timestamp = headers.get("webhook-timestamp", "")[:_MAX_TIMESTAMP_DIGITS]
        if not request_id or not timestamp.isdecimal():
            return False
        if abs(time.time() - int(timestamp)) > _TIMESTAMP_TOLERANCE_SECONDS:
            return False
        expected = self.sign(request_id, body, int(timestamp))["webhook-signature"].encode()
        # During a key rotation, the header has one signature for each key.
        signatures = headers.get("webhook-signature", "").split()
        return any(hmac.compare_digest(signature.encode(), expected) for signature in signatures)

    @override
    async def deliver(self, message: Incoming, reply: Outcome) -> None:
        # The body has no "user" field, so a captured reply cannot be replayed as a message.
        routing_fields = {"in_reply_to": message.id, "to": message.user, "thread": message.thread}
        body = msgspec.json.encode(routing_fields | msgspec.structs.asdict(reply))
        delivery_key = f"{reply.conversation} {message.id} {reply.status}"
        request_id = hashlib.sha256(delivery_key.encode()).hexdigest()
        timeout = aiohttp.ClientTimeout(total=_DELIVERY_TIMEOUT)
        async with aiohttp.ClientSession(timeout=timeout) as session:
            for delay in _ATTEMPT_DELAYS:
                await asyncio.sleep(delay)
                failure = await self._post_reply(session, request_id, body)
                if failure is None:
                    return
        raise ConnectionError(
            f"Posting a webhook reply failed {len(_ATTEMPT_DELAYS)} times, last with {failure}. "
            "Check reply_to."
        )

    async def _post_reply(
        self, session: aiohttp.ClientSession, request_id: str, body: bytes
    ) -> str | None:
        """Post `body` once. Return None on success, or a description of the failure."""
        headers = {"content-type": "application/json", **self.sign(request_id, body)}
        try:
            async with session.post(
                self._reply_url, data=body, headers=headers, allow_redirects=False
            ) as response:
                return None if response.status < 300 else f"status {response.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            return type(error).__name__  # The message includes the URL, which may be a secret.


def _decode_secret(secret: str) -> bytes:
    if secret.startswith(_BASE64_SECRET_PREFIX):
        # The padding may have been omitted, and `b64decode` ignores any excess.
        return base64.b64decode(secret.removeprefix(_BASE64_SECRET_PREFIX) + "==")
    return secret.encode()
