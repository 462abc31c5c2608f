"""A handle that names a tenant reaches only that tenant's conversations."""

import asyncio
import inspect
import uuid
from contextlib import aclosing

import pytest

from tests.waiting import yield_to_event_loop
from viewfinder import Agent, Conversation, TenantMismatchError, ToolContext, UsageError, tool
from viewfinder.kit import SubAgents
from viewfinder.testing import ScriptedModel, call


async def pin_handle(chat, wait):
    chat.pin(await chat.agent.conversation(chat.id).info())


# `input` and `record` are ids that the log has, so that deduplication cannot skip the check.
OPERATIONS = {
    "send": lambda chat, wait: chat.send("Hi.", id="input"),
    "pin": pin_handle,
    "resume": lambda chat, wait: chat.resume(),
    "answer": lambda chat, wait: chat.answer(wait.id, approve=True),
    "steer": lambda chat, wait: chat.steer("Hi.", id="input"),
    "follow_up": lambda chat, wait: chat.follow_up("Hi."),
    "add": lambda chat, wait: chat.add("Hi."),
    "inject": lambda chat, wait: chat.inject("Hi.", id="input"),
    "abort": lambda chat, wait: chat.abort(),
    "claim": lambda chat, wait: chat.claim(wait.id, "tab"),
    "wait_for_idle": lambda chat, wait: chat.wait_for_idle(),
    "info": lambda chat, wait: chat.info(),
    "pending": lambda chat, wait: chat.pending(),
    "snapshot": lambda chat, wait: chat.snapshot(),
    "messages": lambda chat, wait: chat.messages(),
    "runs": lambda chat, wait: chat.runs(),
    "children": lambda chat, wait: chat.children(),
    "log": lambda chat, wait: chat.log(1),
    "events": lambda chat, wait: anext(chat.events()),
    "batches": lambda chat, wait: anext(chat.batches()),
    "records": lambda chat, wait: chat.records("note"),
    "export_messages": lambda chat, wait: chat.export_messages(),
    "preview": lambda chat, wait: chat.preview("Hi."),
    "commands": lambda chat, wait: chat.commands(),
    "create": lambda chat, wait: chat.create(),
    "import_messages": lambda chat, wait: chat.import_messages([{"role": "user", "content": "Hi"}]),
    "set_state": lambda chat, wait: chat.set_state("count", 1),
    "record": lambda chat, wait: chat.record("note", id="record"),
    "rename": lambda chat, wait: chat.rename("Title"),
    "dispatch": lambda chat, wait: chat.dispatch("issue_refund"),
    "compact": lambda chat, wait: chat.compact(),
    "fork": lambda chat, wait: chat.fork(),
    "delete": lambda chat, wait: chat.delete(),
}


@tool(requires_approval=True)
def issue_refund() -> str:
    raise AssertionError


def test_the_operations_cover_every_method():
    methods = {name for name, _ in inspect.getmembers(Conversation, inspect.isfunction)}
    assert {name for name in methods if name[0] != "_"} == {*OPERATIONS, "publish"}


@pytest.mark.parametrize(
    ("stored_tenant", "handle_tenant"), [("north", "south"), ("north", None), (None, "south")]
)
async def test_every_method_refuses_another_tenant(store, stored_tenant, handle_tenant):
    model = ScriptedModel(call("issue_refund"))
    agent = Agent(model=model, tools=[issue_refund], store=store)
    chat = agent.conversation("c", owner="ana", tenant=stored_tenant)
    await chat.record("note", id="record")
    (wait,) = (await chat.send("Refund.", id="input")).pending
    expected_log = await chat.log()
    for operation in OPERATIONS.values():
        for caller in (agent, Agent(model=model, tools=[issue_refund], store=store)):
            handle = caller.conversation("c", owner="ana", tenant=handle_tenant)
            with pytest.raises(TenantMismatchError, match=f"tenant={handle_tenant!r}") as error:
                await operation(handle, wait)
            assert "north" not in str(error.value)
    with pytest.raises(TenantMismatchError):
        await agent.task("Refund.", id="input", conversation="c", tenant=handle_tenant)
    assert await agent.conversation("c").log() == expected_log
    assert len(await agent.conversations()) == len(model.requests) == 1


async def test_publish_reaches_only_the_tenants_own_conversation(store, caplog):
    await Agent(store=store).conversation("c", tenant="north").create()
    agent = Agent(store=store)
    messages = []
    agent.subscribe(lambda id, event: messages.append(event.data))
    agent.conversation("c", tenant="south").publish("channel", "before the log is loaded")
    await agent.conversation("c").info()
    with pytest.raises(TenantMismatchError):
        agent.conversation("c", tenant="south").publish("channel", "after it is loaded")
    agent.conversation("c", tenant="north").publish("channel", "own")
    await agent.aclose()
    assert messages == ["own"]
    assert "does not belong to tenant='south'" in caplog.text


async def test_a_reader_is_refused_when_another_tenant_starts_the_log(store):
    agent = Agent(store=store)
    async with aclosing(agent.conversation("c", tenant="south").events()) as events:
        first_event = asyncio.ensure_future(anext(events))
        await yield_to_event_loop()
        await agent.conversation("c", tenant="north").create()
        with pytest.raises(TenantMismatchError):
            await first_event


async def test_only_one_of_two_tenants_starts_a_log(store):
    agents = [Agent(model=ScriptedModel("Hello."), store=store) for _ in range(2)]
    runs = [
        agent.conversation("c", tenant=tenant).send(tenant, id="input")
        for agent, tenant in zip(agents, ("north", "south"), strict=True)
    ]
    results = await asyncio.gather(*runs, return_exceptions=True)
    assert sum(isinstance(result, TenantMismatchError) for result in results) == 1
    chat = agents[0].conversation("c")
    assert [message.text for message in await chat.messages()] == [
        (await chat.info()).tenant,
        "Hello.",
    ]


async def test_subagents_forks_and_deps_get_the_tenant(store):
    def get_tenant(context: ToolContext[str]) -> str:
        return f"Tenant {context.deps}"

    model = ScriptedModel(call("subagent", task="Check."), call("get_tenant"), "Checked.", "Done.")
    subagents = SubAgents(Agent(name="clerk", tools=[get_tenant]))
    agent = Agent(model=model, tools=[subagents], store=store, deps=lambda info: info.tenant)
    chat = agent.conversation(owner="ana", tenant="north")
    await chat.send("Delegate.")
    assert model.requests[2].messages[-1].text == "Tenant north"
    assert [child.tenant for child in await chat.children()] == ["north"]
    fork_info = await (await agent.conversation(chat.id).fork(keep_owner=False)).info()
    assert (fork_info.owner, fork_info.tenant) == (None, "north")


async def test_each_tenant_has_its_own_resumable_tasks(store):
    agent = Agent(model=ScriptedModel("none", "north", "7", "uuid"), store=store)
    tenant_uuid = uuid.uuid4()
    answers = {None: "none", "north": "north", 7: "7", tenant_uuid: "uuid"}
    for tenant, answer in (answers | {"7": "7", str(tenant_uuid): "uuid"}).items():
        assert await agent.task("Report.", id="daily", tenant=tenant) == answer
    assert await agent.task("Report.", id="daily") == "none"
    assert len(await agent.conversations(tenant="north")) == 1
    with pytest.raises(UsageError, match="not opened with tenant='north'"):
        await agent.task("Report.", conversation=agent.conversation(), tenant="north")


async def test_a_wait_has_the_same_fields_wherever_it_is_read(store):
    agent = Agent(model=ScriptedModel(call("issue_refund")), tools=[issue_refund], store=store)
    run = agent.conversation(owner="ana", tenant="north").send("Refund.")
    (wait,) = [event.wait async for event in run if event.type == "wait_opened"]
    assert (wait.owner, wait.tenant) == ("ana", "north")
    assert [*(await run).pending] == await agent.pending() == [wait]
    assert await agent.pending(after=wait.cursor) == []
    with pytest.raises(UsageError, match="after="):
        await agent.pending(after=wait.id)


async def test_a_refused_send_leaves_no_options_for_another_tenants_input(store):
    model = ScriptedModel(call("issue_refund"), "Declined.")
    agent = Agent(model=model, tools=[issue_refund], store=store, extra={"api_key": "shared"})
    chat = agent.conversation("c", tenant="north")
    (wait,) = (await chat.send("Refund.", id="1")).pending
    with pytest.raises(TenantMismatchError):
        await agent.conversation("c", tenant="south").send(
            "Hi.", id="1", extra={"api_key": "south"}
        )
    assert (await chat.answer(wait.id, approve=False)).text == "Declined."
    assert model.requests[-1].settings["extra"] == {"api_key": "shared"}
