"""The first argument of every endpoint handler."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass

from starlette.requests import Request

from viewfinder import Conversation, ConversationInfo
from viewfinder.gateway.auth import User, authenticate_request
from viewfinder.gateway.errors import Refusal, TooLargeError
from viewfinder.gateway.projector import EventProjector
from viewfinder.gateway.service import Service
from viewfinder.gateway.streams import EventStream
from viewfinder.gateway.transcript import Transcript

_MAX_CONTENT_LENGTH_DIGITS = 20
"""Enough for any limit. `int` raises on a string of thousands of digits."""


@dataclass(frozen=True, slots=True)
class RequestContext:
    """One request, with its user. On a public endpoint the user is a placeholder."""

    service: Service
    request: Request
    user: User

    def get_path_param(self, name: str) -> str:
        """Return the percent-decoded value of `{name}` in the endpoint's path."""
        return str(self.request.path_params[name])

    def create_projector(self) -> EventProjector:
        """Return a new projector for this user. Each event stream needs its own."""
        return EventProjector(self.user, self.service.sharing)

    async def load_info(self) -> ConversationInfo:
        """Return the info of the conversation `{id}`.

        Raises:
            NotFoundError: The conversation does not exist, or the user does not own it.
        """
        return await self.service.registry.load_owned_info(self.user, self.get_path_param("id"))

    async def load_conversation(self) -> Conversation:
        """Return a handle on the conversation that `load_info` finds."""
        return self.service.registry.get_conversation(await self.load_info())

    async def load_transcript(self, info: ConversationInfo) -> Transcript:
        """Return the transcript of a conversation that the user owns, at least up to `info`."""
        chat = self.service.registry.get_conversation(info)
        return await self.service.transcripts.load_transcript(chat, info, self.create_projector())

    async def read_body(self, max_bytes: int) -> bytes:
        """Return the request body.

        Raises:
            TooLargeError: As soon as the body is known to exceed `max_bytes`.
        """
        content_length = self.request.headers.get("content-length", "")
        if content_length.isdecimal():
            _check_body_size(int(content_length[:_MAX_CONTENT_LENGTH_DIGITS]), max_bytes)
        body = bytearray()
        async for chunk in self.request.stream():
            body += chunk
            _check_body_size(len(body), max_bytes)
        return bytes(body)

    def create_event_stream(
        self, batches: AsyncGenerator[Sequence[object]], headers: Mapping[str, str] = frozendict()
    ) -> EventStream:
        """Return a response that streams `batches` while the request's credentials stay valid."""
        return EventStream(
            batches,
            registry=self.service.streams,
            user_key=self.user.key,
            check_credentials=self._check_credentials,
            headers=headers,
        )

    async def _check_credentials(self) -> None:
        if await authenticate_request(self.service.auth, self.request) != self.user:
            raise Refusal(401, "unauthenticated", "The user has changed.")


def _check_body_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise TooLargeError(f"The body is over the limit of {max_bytes:,} bytes.")
