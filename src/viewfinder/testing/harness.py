"""Renders a tree, or a single hook, with no provider."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from viewfinder import (
    Agent,
    Component,
    Element,
    Node,
    Prompt,
    Request,
    RunResult,
    Timeline,
    component,
)
from viewfinder.testing.scripted import ScriptedModel, Step


async def render(
    root: Agent | Component[...] | Element,
    prompt: Prompt = "Hello",
    *,
    history: Sequence[Any] = (),
    state: Mapping[str, Any] | None = None,
    deps: Any = None,
    props: dict[str, Any] | None = None,
) -> Request:
    """Return the request that a provider would get. No model is called, and no store is written.

    Args:
        root: A component, an element, or an agent whose tree, middleware and settings are used.
        prompt: The user's new message.
        history: Earlier messages, in any form that `Conversation.import_messages` accepts.
        state: Initial state values, by name.
        deps: The value of `use_deps()`. By default, the agent's own deps.
        props: The conversation's props.

    Raises:
        RenderError: A component raised an exception.
    """
    original = root if isinstance(root, Agent) else Agent(root)
    agent = Agent(
        original.root,
        name=original.name,
        deps=original.deps if deps is None else lambda _: deps,
        middleware=original.middleware,
        require_timeline=original.require_timeline,
        **original.settings,
    )
    async with agent:
        chat = agent.conversation(props=props)
        await chat.import_messages(history)
        for name, value in (state or {}).items():
            await chat.set_state(name, value)
        return (await chat.preview(prompt)).request


class HookHarness[T]:
    """Mounts a hook in a real conversation. Use it in `async with`, which closes the agent.

    Args:
        hook: A sync or async function that is called on every render.
        **agent_options: Keyword arguments for `Agent`.

    Attributes:
        value: The hook's latest result.
        model: The agent's `ScriptedModel`.
        agent: The agent whose root component calls the hook.
        chat: The conversation in which the hook is mounted.
    """

    value: T

    def __init__(self, hook: Callable[[], T], **agent_options: Any) -> None:
        @component
        async def Hook() -> Node:
            result = hook()
            self.value = await result if inspect.isawaitable(result) else result
            return Timeline()

        self.model = ScriptedModel()
        self.agent = Agent(Hook, model=self.model, **agent_options)
        self.chat = self.agent.conversation()

    async def run(self, *steps: Step, prompt: Prompt = "Go on.") -> RunResult[str]:
        """Send `prompt`, and return the result of its run.

        Args:
            *steps: The model's replies. By default, the one reply "OK.".
            prompt: The user's message.

        Raises:
            AssertionError: The run made more or fewer requests than there are steps.
        """
        self.model.add(*(steps or ["OK."]))
        result = await self.chat.send(prompt)
        self.model.assert_done()
        return result

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.agent.aclose()
