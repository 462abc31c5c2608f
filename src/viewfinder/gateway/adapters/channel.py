"""Channel adapters, which receive a chat platform's messages and send it the replies."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from starlette.responses import Response

from viewfinder.gateway.adapters.outcome import Outcome, wait_for_outcome
from viewfinder.gateway.adapters.turn import Turn
from viewfinder.gateway.auth import User
from viewfinder.gateway.context import RequestContext
from viewfinder.gateway.endpoints import Endpoint
from viewfinder.gateway.errors import NotFoundError
from viewfinder.gateway.protocol import Accepted
from viewfinder.gateway.responses import create_json_response

_DELIVERY_RECORD = "channel.delivered"


@dataclass(frozen=True, slots=True)
class Incoming:
    """A message from a chat platform.

    Attributes:
        id: The platform's id for the message. A repeated id is logged once.
        user: The platform's id for the sender.
        thread: The platform's id for the thread. Each user and thread have one conversation.
        text: The message's text.
        tenant: The tenant of the sender and of the conversation.
    """

    id: str
    user: str
    thread: str
    text: str
    tenant: str | None = None


class ChannelAdapter(ABC):
    """Handles `POST /channels/{name}`, to which the gateway's `auth` does not apply.

    Attributes:
        agent: The gateway's name for the agent that replies, or None for the default agent.
    """

    agent: str | None = None

    @abstractmethod
    async def read(self, headers: Mapping[str, str], body: bytes) -> Incoming | Response:
        """Verify that a request comes from the platform, and parse it.

        Args:
            headers: The request headers.
            body: The request body.

        Returns:
            The message, or the response to a request that is not a message.

        Raises:
            Refusal: The request is not authentic, or is invalid.
        """

    @abstractmethod
    async def deliver(self, message: Incoming, reply: Outcome) -> None:
        """Send `reply`, the outcome of `message`, to the platform.

        If the run pauses for a wait, this is called then, and again when the run finishes.
        """


def create_channel_endpoint(adapters: Mapping[str, ChannelAdapter]) -> Endpoint:
    """Return the endpoint that passes each request to the adapter that its path names."""
    handler = _ChannelHandler(adapters).receive_message
    return Endpoint("POST", "/channels/{name}", handler, operation_id="channel", public=True)


class _DeliveryKey(NamedTuple):
    conversation_id: str
    message_id: str


class _ChannelHandler:
    def __init__(self, adapters: Mapping[str, ChannelAdapter]) -> None:
        self._adapters = adapters
        self._active_deliveries: set[_DeliveryKey] = set()

    async def receive_message(self, context: RequestContext) -> Response:
        """Receive a message from a chat platform. The response is sent once it is logged."""
        channel_name = context.get_path_param("name")
        adapter = self._adapters.get(channel_name)
        if adapter is None:
            raise NotFoundError("channel")
        body = await context.read_body(context.service.limits.body_bytes)
        message = await adapter.read(context.request.headers, body)
        if isinstance(message, Response):
            return message

        # The prefix prevents a platform's user id from matching one of the gateway's own users.
        user_id = f"{channel_name}:{message.user}"
        user = User(user_id, tenant=message.tenant, props={"channel": channel_name})
        user_context = copy.replace(context, user=user)
        turn = await Turn.from_thread(user_context, adapter.agent, message.thread)
        await turn.send_message(message.id, message.text)

        key = _DeliveryKey(turn.chat.id, message.id)
        if key not in self._active_deliveries:
            self._active_deliveries.add(key)
            task = context.service.start_task(_deliver_replies(adapter, message, turn))
            task.add_done_callback(lambda _: self._active_deliveries.discard(key))
        return create_json_response(Accepted(message.id))


async def _deliver_replies(adapter: ChannelAdapter, message: Incoming, turn: Turn) -> None:
    """Deliver the run's first outcome and, if that is `waiting`, also its final one."""
    for ignore_pauses in (False, True):
        outcome = await wait_for_outcome(turn, ignore_pauses=ignore_pauses)
        # The record prevents a second delivery when the platform repeats its request.
        delivery = [message.id, outcome.status]
        if all(record.data != delivery for record in await turn.chat.records(_DELIVERY_RECORD)):
            await adapter.deliver(message, outcome)
            await turn.chat.record(_DELIVERY_RECORD, delivery)
        if outcome.status != "waiting":
            return
