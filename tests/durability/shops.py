"""One agent for two tenants, and the invariants that the stateful tests hold it to.

A message is `KIND TENANT NUMBER`. The model passes the tenant to each tool, and the tool compares
it with the tenant of its deps.
"""

import json
import os
from collections import Counter
from pathlib import Path

from tests.support import assert_valid_request
from tests.waiting import yield_to_event_loop
from viewfinder import Agent, Section, Timeline, ToolContext, component, tool, use_state
from viewfinder.gateway import Gateway, StaticTokens, User
from viewfinder.kit import SubAgents
from viewfinder.stores import Query
from viewfinder.testing import call

TENANTS = ("north", "south")
INPUT_KINDS = ("chat", "count", "close", "refund", "refund", "delegate", "background")


class Journal:
    """An append-only file outside the store, which several processes share."""

    def __init__(self, path):
        self._path = path
        path.touch()

    def append_entry(self, **entry):
        with self._path.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def read_entries(self):
        complete_lines = self._path.read_text().split("\n")[:-1]
        return [json.loads(line) for line in complete_lines]


def choose_reply(request):
    assert_valid_request(request)
    assert not all(tenant in request.text for tenant in TENANTS)
    last_message = next(item for item in reversed(request.messages) if item.role != "context")
    if last_message.role != "user":
        return "OK."
    kind, tenant, _ = last_message.text.split()
    task = f"refund {tenant} child"
    return {
        "chat": "OK.",
        "count": [call("increment_total", tenant=tenant)] * 2,
        "close": [call("close_order", tenant=tenant), call("increment_total", tenant=tenant)],
        "refund": [call("refund_order", tenant=tenant), call("close_order", tenant=tenant)],
        "delegate": [call("subagent", task=task)],
        "background": [call("subagent", task=task, background=True)],
    }[kind]


def create_agent(store, journal):
    """Return the agent. Its customer approves `close_order`, and staff approve `refund_order`."""

    async def generate_reply(request):
        if "You summarize" in request.system:
            return "A summary."
        try:
            return choose_reply(request)
        except AssertionError as error:
            journal.append_entry(violation=f"Invalid request: {error}\n{request.text}")
            raise

    @component
    def Tools():
        total = use_state("total", 0)

        async def increment_total(tenant: str, context: ToolContext) -> str:
            journal.append_entry(call_id=context.call_id)
            if context.deps != tenant:
                journal.append_entry(violation=f"A call of {tenant} got {context.deps}'s deps.")
            total.update(lambda value: value + 1)
            for _ in range(5):
                await yield_to_event_loop()
            return "Counted."

        return [
            Section(total.value, id="total"),
            increment_total,
            tool(increment_total, name="close_order", requires_approval=True),
            tool(
                increment_total, name="refund_order", requires_approval=True, approval_role="staff"
            ),
        ]

    @component
    def Root():
        return [Tools(), SubAgents(clerk), Timeline()]

    clerk = Agent(name="clerk", tools=[Tools()])
    return Agent(Root, model=generate_reply, store=store, deps=lambda info: info.tenant)


def create_gateway():
    """The factory of a node's ASGI app. A token is `USER@TENANT`, and `bo` is staff."""
    users = {}
    for tenant in TENANTS:
        users[f"ana@{tenant}"] = User("ana", tenant=tenant)
        users[f"bo@{tenant}"] = User("bo", tenant=tenant, roles=["staff"])
    agent = create_agent(os.environ["SHOP_STORE"], Journal(Path(os.environ["SHOP_JOURNAL"])))
    return Gateway(agent, auth=StaticTokens(users))


def assert_journal_is_clean(journal):
    """No tool has run twice, and no request or call has crossed tenants."""
    entries = journal.read_entries()
    assert [entry["violation"] for entry in entries if "violation" in entry] == []
    execution_counts = Counter(entry["call_id"] for entry in entries)
    assert {call_id for call_id, count in execution_counts.items() if count > 1} == set()


def assert_log_is_consistent(log, acknowledged_texts):
    """Each acknowledged input is logged once, and no new message has cancelled a staff approval."""
    queued = [event for event in log if event.type == "input_queued" and event.messages]
    text_counts = Counter(event.messages[0].text for event in queued)
    assert {text: text_counts[text] for text in acknowledged_texts if text_counts[text] != 1} == {}
    waits = [event.wait for event in log if event.type == "wait_opened"]
    staff_call_ids = {wait.call for wait in waits if wait.role == "staff" and not wait.child}
    for event in log:
        if event.type == "tool_finished" and event.call in staff_call_ids:
            assert "skipped because the user sent a new message" not in event.message.text


async def assert_is_finished(chat, acknowledged_texts):
    """With nothing left to do, all input is in the history and every call has a final result."""
    log = await chat.log()
    assert_log_is_consistent(log, acknowledged_texts)
    texts = [message.text for message in await chat.messages()]
    assert [text for text in acknowledged_texts if texts.count(text) != 1] == []
    results = [event for event in log if event.type == "tool_finished"]
    final_results = [event for event in results if event.outcome != "pending"]
    assert sorted(event.call for event in final_results) == sorted(
        {event.call for event in results}
    )
    success_count = sum(event.message.text == "Counted." for event in final_results)
    assert (await chat.snapshot()).state.get("total", 0) == success_count


async def assert_is_deleted(store, conversation_id):
    assert await store.read(conversation_id) == []
    assert await store.info(conversation_id) is None
    assert await store.find(Query(parent=conversation_id)) == []
