"""Hooks that give components access to the runtime."""

from collections.abc import Callable, Hashable

from viewfinder.records.info import ConversationInfo
from viewfinder.runtime.agent import Agent
from viewfinder.runtime.conversation import Conversation
from viewfinder.runtime.resources import HookServices
from viewfinder.tree.scope import get_render_context


def use_conversation() -> Conversation[Agent]:
    """Return a handle on the conversation that is being rendered, for tools and hooks to use."""
    render_context = get_render_context("use_conversation")
    services: HookServices = render_context.services
    chat: Conversation[Agent] = services.create_handle(render_context.info)
    return chat


def use_info() -> ConversationInfo:
    """Return the conversation's id, owner, props and status."""
    return get_render_context("use_info").info


def use_resource[Resource](key: Hashable, make: Callable[[], Resource]) -> Resource:
    """Return the object for `key`, such as a connection, calling `make()` to create it once.

    All of the agent's conversations on this event loop share it. Closing the agent awaits the
    object's `aclose()`.
    """
    services: HookServices = get_render_context("use_resource").services
    return services.resources.get_or_create(key, make)


def use_agents(*agents: Agent) -> None:
    """Declare the `agents` that this component's tools spawn.

    Any process can then resume one that runs in the background.
    """
    get_render_context("use_agents").subagents.update({agent.name: agent for agent in agents})
