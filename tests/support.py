"""Helpers that many tests share."""

import asyncio

from viewfinder import Agent, Timeline, component
from viewfinder.testing import ScriptedModel


def create_scripted_chat(root, *steps, **options):
    """Return a new conversation, and the `ScriptedModel` that answers it with `steps`."""
    model = ScriptedModel(*steps)
    return Agent(root, model=model, **options).conversation(), model


class BlockedConversation:
    """A conversation whose tool `wait_for_release` blocks until `release` is set.

    `chat` and `other` are handles of the same conversation, from two agents that share `store`.
    """

    def __init__(self, store, *steps):
        self.started = asyncio.Event()
        self.release = asyncio.Event()
        self.executed_calls = []

        async def wait_for_release(number: int = 0) -> str:
            self.executed_calls.append(number)
            self.started.set()
            await self.release.wait()
            return "released"

        self.model = ScriptedModel(*steps)
        options = {"model": self.model, "tools": [wait_for_release], "store": store}
        self.chat = Agent(**options).conversation("c")
        self.other = Agent(**options).conversation("c")

    async def start_run(self):
        """Send a message on `chat`, and return `self` once the tool has started."""
        self.run = self.chat.send("Go.")
        await self.started.wait()
        return self


async def wait_for_lease_check(store):
    """Wait until an agent has next asked `store` whether a lease is still held."""
    checked = asyncio.Event()
    original_is_held = store.is_held

    async def is_held(conversation_id):
        result = await original_is_held(conversation_id)
        checked.set()
        return result

    store.is_held = is_held
    try:
        await asyncio.wait_for(checked.wait(), timeout=60)
    finally:
        del store.is_held


def create_root(function):
    """Return a root component that renders the result of `function`, and then the timeline."""

    @component
    def Root():
        return [component(function)(), Timeline()]

    return Root


async def get_transcript(chat):
    """Return the role and text of each message."""
    return [(message.role, message.text) for message in await chat.messages()]


async def get_tool_results(chat):
    """Return the text of each tool result."""
    return [message.text for message in await chat.messages() if message.role == "tool"]


def assert_valid_request(request):
    """Assert that one result directly follows each call, and that the model has input to answer."""
    unanswered_call_ids = []
    for message in request.messages:
        if message.role == "tool":
            assert unanswered_call_ids, "a result with no call"
            assert message.call_id == unanswered_call_ids.pop(0)
        else:
            assert not unanswered_call_ids, "a call with no result"
            unanswered_call_ids = [call.id for call in message.tool_calls]
    assert not unanswered_call_ids, "a call with no result"
    roles = [message.role for message in request.messages]
    assert roles[-1] != "assistant"
    if roles[-1] == "context":
        assert [role for role in roles if role != "context"][-1] != "user"
