"""The components that render a browser tab into the tree."""

import functools
import logging
import weakref
from collections.abc import Collection
from typing import Literal

from viewfinder import (
    Agent,
    Conversation,
    Frame,
    Node,
    State,
    ToolError,
    UsageError,
    Wait,
    component,
    on_frame,
    use_conversation,
    use_records,
    use_shared_state,
)
from viewfinder.kit.page.calls import PAGE_WAIT_KIND
from viewfinder.kit.page.manifest_log import MANIFEST_RECORD, ManifestLog, has_action_changes
from viewfinder.kit.page.options import PageOptions
from viewfinder.kit.page.protocol import PageAction, PageCall
from viewfinder.kit.page.schemas import JsonObject
from viewfinder.kit.page.sections import build_context_sections
from viewfinder.kit.page.tools import build_action_tools, build_discovery_tools

logger = logging.getLogger("viewfinder")

_USER_NAVIGATED_MESSAGE = (
    "Not run: the user has gone to another page since. Call it again if it still applies."
)
_agents_with_default_page: weakref.WeakSet[Agent] = weakref.WeakSet()


@component
def Page(
    *,
    mode: Literal["tools", "discover"] = "tools",
    allow: bool | Collection[str] = True,
    requires_approval: bool | Collection[str] = False,
    timeout: float = 30,
) -> Node:
    """Render the tab of the user's last message: its actions as tools, its context as sections.

    Args:
        mode: `"discover"` offers two fixed tools, so that navigation keeps the prompt cache.
        allow: The names of the actions to accept, with `*` as a wildcard. By default, all.
        requires_approval: The actions that need approval, besides those that ask for it.
        timeout: Seconds for the tab to claim a call, and then again to report its outcome.

    Raises:
        UsageError: `mode` is invalid.
    """
    if mode not in ("tools", "discover"):
        raise UsageError(f"A page's mode is 'tools' or 'discover', not {mode!r}.")
    if use_records(MANIFEST_RECORD):
        has_explicit_page = _use_explicit_page_flag()
        if not has_explicit_page.value:
            has_explicit_page.set(True)
    return Tab(
        PageOptions(mode=mode, allow=allow, requires_approval=requires_approval, timeout=timeout)
    )


def include_page(agent: Agent) -> None:
    """Add `Page()` to the default tree of `agent`, unless it renders one. A gateway calls this.

    A custom tree gets no page. If it has none and a tab offers actions, one warning is logged.
    """
    if agent in _agents_with_default_page:
        return
    _agents_with_default_page.add(agent)
    # The component must not capture `agent`, which would form a reference cycle.
    has_default_tree = agent.has_default_tree
    agent_name = agent.name

    @functools.cache
    def log_warning_once() -> None:
        logger.warning(
            "A browser tab offers actions to the agent %r, whose tree has no Page(), so the model "
            "does not see them. Render Page() from viewfinder.kit, or Page(allow=[]) to refuse "
            "them.",
            agent_name,
        )

    @component
    def DefaultPage() -> Node:
        records = use_records(MANIFEST_RECORD)
        if not records or _use_explicit_page_flag().value:
            return None
        if has_default_tree:
            return Tab(PageOptions())
        if has_action_changes(records[-1].data):
            on_frame(lambda _: log_warning_once())
        return None

    agent.include(DefaultPage())


@component
async def Tab(options: PageOptions) -> Node:
    """Render the tools and sections of the conversation's active tab."""
    conversation = use_conversation()
    log = ManifestLog(use_records(MANIFEST_RECORD))
    rendered_navigation_id = use_shared_state("page.seen", "")
    manifest = log.get_manifest(await _get_active_tab(conversation, log))

    async def open_call(action: PageAction, arguments: JsonObject) -> Wait:
        assert manifest is not None  # Without a manifest there is no action to call.
        # The user may have navigated since the model's request, as while an approval was open.
        current_log = await ManifestLog.from_conversation(conversation)
        if current_log.get_navigation_id(manifest.tab) != rendered_navigation_id.value:
            raise ToolError(_USER_NAVIGATED_MESSAGE)
        current_manifest = current_log.get_manifest(manifest.tab) or manifest
        call = PageCall(
            tab=manifest.tab,
            action=action.name,
            arguments=arguments,
            timeout=action.timeout or options.timeout,
            place=current_manifest.place,
            approved=options.is_approval_required(action),
        )
        return Wait(PAGE_WAIT_KIND, call, call.timeout)

    is_discover_mode = options.mode == "discover"
    if manifest is None:
        return build_discovery_tools(None, options, open_call) if is_discover_mode else []

    @on_frame
    def save_navigation_id(frame: Frame) -> None:
        navigation_id = log.get_navigation_id(manifest.tab)
        if rendered_navigation_id.value != navigation_id:
            rendered_navigation_id.set(navigation_id)

    actions = [action for action in manifest.actions if options.is_allowed(action)]
    if is_discover_mode:
        tools = build_discovery_tools(actions, options, open_call)
        sections = build_context_sections(manifest, log, listed_actions=actions)
    else:
        tools = build_action_tools(actions, options, open_call)
        sections = build_context_sections(manifest, log, listed_actions=None)
    return [*tools, *sections]


def _use_explicit_page_flag() -> State[bool]:
    """Return the state that says whether the developer's tree renders a `Page`, at any depth."""
    return use_shared_state("page.own", False, lifetime="run")


async def _get_active_tab(conversation: Conversation, log: ManifestLog) -> str:
    """Return the tab of the latest input that is not still queued, or an empty string."""
    switches = log.tab_switches
    if len(switches) > 1:
        snapshot = await conversation.snapshot()
        queued_ids = {queued_input.id for queued_input in snapshot.queued}
        switches = [switch for switch in switches if switch.input_id not in queued_ids]
    return switches[-1].tab if switches else ""
