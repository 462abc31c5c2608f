"""Calls the actions of a user's page from any server code, with no agent."""

import hashlib
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any, Self

import msgspec

from viewfinder import Agent, ConversationInfo, ToolError, to_json
from viewfinder.kit.page.actions import (
    CALL_ACTION_DESCRIPTION,
    DISCOVER_ACTIONS_DESCRIPTION,
    NO_PAGE_MESSAGE,
    describe_actions,
    get_action,
    validate_action_arguments,
)
from viewfinder.kit.page.channel import TabChannel
from viewfinder.kit.page.protocol import Manifest, PageCall, PageOutcome
from viewfinder.kit.page.schemas import JsonObject
from viewfinder.stores import Store

_LOG_RETENTION_SECONDS = 24 * 3600
_DELETION_BATCH_SIZE = 10
_MAX_TABS_PER_USER = 50


class Tabs:
    """The open tabs of every user. Pass it to `Gateway(tabs=...)`, and call `dispatch` anywhere.

    A user is identified by an id and `tenant`, so each method reaches the tabs of one tenant only.

    Args:
        store: Holds one log for each open tab, so processes that share a store share tabs.
            By default the logs are in memory.
    """

    def __init__(self, store: Store | str | os.PathLike[str] | None = None) -> None:
        # This agent never runs. Its conversations serve as the tabs' logs.
        self._agent = Agent(name="viewfinder.tabs", store=store)

    async def connected(self, user: str, *, tenant: str | None = None) -> list[str]:
        """Return the ids of `user`'s open tabs, most recently active first."""
        if not user:  # The store treats an empty owner as no filter.
            return []
        last_active_times: dict[str, float] = {}
        infos = await self._agent.conversations(owner=user, tenant=tenant, limit=_MAX_TABS_PER_USER)
        for info in infos:
            tab = info.props["tab"]
            channel = self.get_channel(user, tab, tenant=tenant)
            last_active_time = await channel.get_last_active_time()
            if last_active_time is not None:
                last_active_times[tab] = last_active_time
        return sorted(last_active_times, key=last_active_times.__getitem__, reverse=True)

    async def manifest(
        self, user: str, tab: str | None = None, *, tenant: str | None = None
    ) -> Manifest | None:
        """Return the manifest of one of `user`'s tabs, or None if no such tab is open.

        `tab` defaults to the most recently active tab that has a manifest.
        """
        candidates = [tab] if tab else await self.connected(user, tenant=tenant)
        for candidate in candidates:
            channel = self.get_channel(user, candidate, tenant=tenant)
            if not await channel.is_connected():
                continue
            if manifest := await channel.get_manifest():
                return manifest
        return None

    async def dispatch(
        self,
        user: str,
        name: str,
        params: JsonObject | None = None,
        *,
        tab: str | None = None,
        tenant: str | None = None,
        timeout: float = 30,
    ) -> PageOutcome:
        """Run an action in one of a user's tabs, at most once.

        Args:
            user: The user's id.
            name: The action's name.
            params: The action's arguments.
            tab: The tab's id. By default, the most recently active tab.
            tenant: The user's tenant.
            timeout: Seconds for the tab to claim the call, including any confirmation, and then
                again to report its outcome.

        Returns:
            The outcome. A missing tab, an unknown action and invalid arguments give the status
            `error`, and do not raise.
        """
        manifest = await self.manifest(user, tab, tenant=tenant)
        if manifest is None:
            return PageOutcome("error", message=NO_PAGE_MESSAGE)
        try:
            action = get_action(manifest.actions, name)
            arguments = validate_action_arguments(action, to_json(params or {}))
        except ToolError as error:
            return PageOutcome("error", message=f"{error} {manifest.problem or ''}".strip())
        call = PageCall(
            tab=manifest.tab,
            action=name,
            arguments=arguments,
            timeout=timeout,
            place=manifest.place,
        )
        return await self.get_channel(user, manifest.tab, tenant=tenant).execute_call(call)

    def tools(
        self, user: str, tab: str | None = None, *, tenant: str | None = None
    ) -> list[Callable[..., Awaitable[JsonObject]]]:
        """Return `discover_actions` and `call_action` as async functions, for any framework.

        They use `user`'s tab `tab`, by default the most recently active one.
        """

        # Other frameworks read these annotations, so they use built-in types and no alias.
        async def discover_actions() -> dict[str, Any]:
            manifest = await self.manifest(user, tab, tenant=tenant)
            if manifest is None:
                return {"status": "error", "message": NO_PAGE_MESSAGE}
            listing = {
                "actions": to_json(describe_actions(manifest.actions)),
                "context": to_json(manifest.context),
            }
            if manifest.problem:
                listing["error"] = manifest.problem
            return listing

        async def call_action(name: str, params: dict[str, Any] | None = None) -> dict[str, Any]:
            outcome = await self.dispatch(user, name, params, tab=tab, tenant=tenant)
            return dict(to_json(outcome))

        discover_actions.__doc__ = DISCOVER_ACTIONS_DESCRIPTION
        call_action.__doc__ = CALL_ACTION_DESCRIPTION
        return [discover_actions, call_action]

    def get_channel(self, user: str, tab: str, *, tenant: str | None = None) -> TabChannel:
        """Return the endpoint through which a server connects `user`'s tab `tab`."""
        # `str` gives an int or a UUID the id that it has in a `User`.
        key = [str(part) for part in (user, tab, tenant) if part is not None]
        digest = hashlib.sha256(msgspec.json.encode(key)).hexdigest()
        log = self._agent.conversation(
            f"tab:{digest}", owner=user, tenant=tenant, props={"tab": tab}
        )
        return TabChannel(log, tab)

    async def delete_stale_logs(self) -> None:
        """Delete up to ten logs that have not changed for a day, such as a crash leaves behind.

        An open tab whose log is deleted reconnects and publishes its manifest again.
        """
        cursor = ConversationInfo("", updated_at=time.time() - _LOG_RETENTION_SECONDS)
        for info in await self._agent.conversations(before=cursor, limit=_DELETION_BATCH_SIZE):
            await self._agent.conversation(info.id).delete()

    async def aclose(self) -> None:
        """Close the store's connections."""
        await self._agent.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
