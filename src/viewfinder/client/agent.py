"""One agent of a gateway, as one user accesses it."""

from collections.abc import Mapping
from typing import Self

from viewfinder import ConversationInfo, Pending, Prompt
from viewfinder.client.connection import GatewayConnection
from viewfinder.client.conversation import RemoteConversation
from viewfinder.client.conversion import to_info, to_pending
from viewfinder.gateway import protocol
from viewfinder.gateway.pagination import MAX_PAGE_SIZE, encode_cursor


class RemoteAgent:
    """An agent behind a gateway, with the interface of an `Agent`. It connects on first use.

    Any request may raise `GatewayError`.

    Args:
        url: The gateway's base URL. A `?token=` in it, as `serve` prints, is used as the token.
        token: The bearer token.
        agent: The agent's name on the gateway. By default the gateway's default agent.
        headers: Headers to send with each request, for auth that is not a bearer token.

    Attributes:
        name: A name for display: `agent`, or else the gateway's host and port.

    Raises:
        UsageError: `url` is not an HTTP or HTTPS URL.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        agent: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._connection = GatewayConnection(url, token, headers or {})
        self._agent_key = agent
        self.name = agent or self._connection.base_url.authority

    def __repr__(self) -> str:
        return f"<remote agent {self.name}>"

    def conversation(self, id: str | None = None) -> RemoteConversation:
        """Return a handle on the user's conversation `id`, or on a new conversation."""
        return RemoteConversation(self._connection, self._agent_key, id or "")

    async def task(self, prompt: Prompt) -> str:
        """Send `prompt` in a new conversation, and return the text of the final reply.

        Raises:
            RunError: The run ended with a status other than `done`.
        """
        result = await self.conversation().send(prompt)
        return result.output

    async def conversations(
        self, *, limit: int = 50, before: ConversationInfo | None = None
    ) -> list[ConversationInfo]:
        """Return a page of the user's conversations, most recently updated first.

        Args:
            limit: The maximum number of conversations.
            before: The last conversation of the previous page.
        """
        infos: list[ConversationInfo] = []
        cursor = None if before is None else encode_cursor(before)
        while len(infos) < limit:
            page_size = min(limit - len(infos), MAX_PAGE_SIZE)
            page = await self._connection.send_request(
                "GET",
                ["conversations"],
                protocol.ConversationPage,
                query={"agent": self._agent_key, "limit": page_size, "before": cursor},
            )
            infos += map(to_info, page.conversations)
            cursor = page.next
            if cursor is None:
                break
        return infos

    async def pending(self) -> list[Pending]:
        """Return the open waits that the user may answer, of any agent, oldest first."""
        waits: list[Pending] = []
        cursor = None
        while True:
            page = await self._connection.send_request(
                "GET", ["pending"], protocol.WaitList, query={"after": cursor}
            )
            waits += map(to_pending, page.pending)
            cursor = page.next
            if cursor is None:
                return waits

    async def aclose(self) -> None:
        """Stop reading runs and close the connections. The runs continue on the gateway."""
        await self._connection.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
