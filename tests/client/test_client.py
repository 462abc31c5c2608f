"""The remote client. Tests that take `agent` run on both a local agent and a remote one."""

import asyncio
import socket
import subprocess
import sys

import aiohttp
import pytest

from tests.gateway.fixtures import BlockingStep, create_stalled_reply
from tests.waiting import wait_until
from viewfinder import Document, ModelError, RunError, Usage, WaitClosedError
from viewfinder.client import GatewayError, RemoteAgent
from viewfinder.gateway import suggest
from viewfinder.testing import Say, call


@pytest.fixture
async def ana(start_gateway):
    return await start_gateway()


@pytest.fixture
async def remote(ana):
    async with RemoteAgent(f"{ana.url}/?token=ana") as agent:
        yield agent


@pytest.fixture(params=["local", "remote"])
def agent(request, ana, remote):
    return ana.agent if request.param == "local" else remote


async def test_run_can_be_iterated_and_awaited(agent, model):
    model.add(
        Say(calls=[call("get_weather", city="Oslo")], usage=Usage(10, 1)),
        Say(["Sun", "ny."], usage=Usage(20, 2)),
        "Again.",
    )
    chat = agent.conversation()
    run = chat.send("Weather?")
    event_types = [event.type async for event in run]
    result = await run
    expected_types = ["run_started", "input_taken", "replied", "tool_started", "tool_finished"]
    expected_types += ["replied", "run_finished"]
    assert [
        event_type for event_type in event_types if event_type in expected_types
    ] == expected_types
    assert (result.status, result.output, result.usage) == ("done", "Sunny.", Usage(30, 3))
    assert (result.ticks, [source.title for source in result.sources]) == (2, ["Met Office"])
    assert (await chat.send("More")).text == "Again."
    message_texts = [
        message.text
        for message in await agent.conversation(chat.id).messages()
        if message.role != "tool"
    ]
    assert message_texts == ["Weather?", "", "Sunny.", "More", "Again."]


async def test_text_deltas_concatenate_to_the_reply(agent, model):
    model.add(Say(["Sun", "ny."]))
    run = agent.conversation().send("Hi")
    deltas = [event.text async for event in run if event.type == "text_delta"]
    assert "".join(deltas) == "Sunny."


async def test_approval_is_answered_through_a_new_handle(agent, model):
    model.add(
        Say(calls=[call("refund_order", order="A1")], usage=Usage(1, 1)),
        Say("Done.", usage=Usage(1, 1)),
    )
    first = await agent.conversation().send("Refund")
    (wait,) = first.pending
    assert (first.status, wait.name, wait.arguments) == ("waiting", "refund_order", {"order": "A1"})
    chat = agent.conversation(first.conversation)
    assert await chat.pending() == await agent.pending() == [wait]
    result = await chat.answer(wait.id, approve=True)
    assert (result.text, result.usage) == ("Done.", Usage(2, 2))
    with pytest.raises(WaitClosedError):
        await chat.answer(wait.id, approve=True)


async def test_repeated_send_returns_the_current_state_of_its_run(agent, model):
    model.add(call("refund_order", order="A1"), "Done.")
    chat = agent.conversation()
    (wait,) = (await chat.send("Refund", id="r")).pending
    assert (await chat.send("Refund", id="r")).pending == (wait,)
    await chat.answer(wait.id, approve=True)
    assert (await chat.send("Refund", id="r")).output == "Done."


async def test_each_send_returns_its_own_run(agent, model):
    blocking_step = BlockingStep("One.")
    model.add(blocking_step, "Two.")
    chat = agent.conversation()
    first = chat.send("1", id="first")
    second = chat.send("2")
    await second.accepted()
    blocking_step.released.set()
    assert [(await second).text, (await first).text] == ["Two.", "One."]
    assert (await chat.send("1", id="first")).text == "One."
    assert (await chat.wait_for_idle()).status == "idle"


async def test_aborting_a_queued_run_withdraws_its_message(agent, model):
    blocking_step = BlockingStep("One.")
    model.add(blocking_step)
    chat = agent.conversation()
    first = chat.send("1")
    await blocking_step.started.wait()
    second = chat.send("2")
    await second.abort()
    assert (await second).status == "aborted"
    blocking_step.released.set()
    assert (await first).text == "One."
    assert [message.text for message in await chat.messages()] == ["1", "One."]


async def test_steer_joins_the_current_run(agent, model):
    blocking_step = BlockingStep("Hello.")
    model.add(blocking_step, "Bonjour.")
    chat = agent.conversation()
    run = chat.send("Greet")
    await blocking_step.started.wait()
    await chat.steer("In French")
    blocking_step.released.set()
    assert (await run).text == "Bonjour."


async def test_abort_keeps_the_partial_text(agent, model):
    model.add(create_stalled_reply("Half"))
    run = agent.conversation().send("Go")
    async for event in run:
        if event.type == "text_delta":
            await run.abort()
    assert ((await run).status, (await run).text) == ("aborted", "Half")


async def test_cancelling_the_await_aborts_the_run(agent, model):
    blocking_step = BlockingStep()
    model.add(blocking_step)
    chat = agent.conversation()
    await_task = asyncio.ensure_future(chat.send("Go"))
    await blocking_step.started.wait()
    await_task.cancel()
    await asyncio.wait([await_task])
    assert (await chat.info()).status == "idle"


async def test_failed_run_raises_and_can_be_resumed(agent, model):
    model.add(ModelError("Slow down", kind="rate_limit"), "Back.")
    chat = agent.conversation()
    with pytest.raises(ModelError) as raised:
        await chat.send("Hi")
    assert raised.value.kind == "rate_limit"
    assert (await chat.resume()).text == (await chat.resume()).text == "Back."


async def test_task_raises_unless_the_run_is_done(agent, model):
    model.add("Four.", call("refund_order", order="A1"))
    assert await agent.task("2 + 2?") == "Four."
    with pytest.raises(RunError):
        await agent.task("Refund")


async def test_files_and_long_text_are_transferred_intact(agent, model):
    model.add("x" * 300_000)
    result = await agent.conversation().send(["Read", Document(b"a,b", "text/csv", name="t.csv")])
    (file,) = model.requests[0].messages[-1].media
    assert (file.name, file.blob.data, len(result.text)) == ("t.csv", b"a,b", 300_000)


async def test_conversations_are_listed_renamed_and_deleted(agent):
    chats = [agent.conversation() for _ in range(3)]
    for index, chat in enumerate(chats):
        await chat.create()
        await chat.rename(f"Chat {index}")
    page = await agent.conversations(limit=2)
    page += await agent.conversations(before=page[-1])
    assert [info.title for info in page] == ["Chat 2", "Chat 1", "Chat 0"]
    async for event in chats[0].events():
        if event.type == "renamed":
            await chats[0].delete()
    assert len(await agent.conversations()) == 2


async def test_stream_reconnects_without_duplicating_text(ana, remote, model):
    model.add(create_stalled_reply("Half"))
    chat = remote.conversation()
    text = ""
    cursors = []
    delta_count = 0
    async for event in chat.send("Go"):
        if event.seq:
            cursors.append(event.seq)
        if event.type == "text_reset":
            text = ""
        elif event.type == "text_delta":
            text += event.text
            delta_count += 1
            if delta_count < 3:
                ana.url.drop_connections()
            else:
                await ana.agent.conversation(chat.id).abort()
    assert text == "Half"
    assert delta_count == 3
    assert cursors == sorted(set(cursors))


async def test_run_does_not_download_earlier_messages(ana, remote, model, monkeypatch):
    blocking_step = BlockingStep("Done.")
    model.add("OLD reply", "OLD too", call("refund_order", order="A1"), blocking_step, "Steered.")
    local = ana.agent.conversation(owner="ana")
    await local.send("Hello")
    await local.send("Another")
    await local.import_messages([{"role": "user", "content": "OLD import"}])
    received = bytearray()
    feed_data = aiohttp.StreamReader.feed_data

    def record_data(reader, data, *args):
        received.extend(data)
        return feed_data(reader, data, *args)

    monkeypatch.setattr(aiohttp.StreamReader, "feed_data", record_data)

    def create_handle():
        return remote.conversation(local.id)

    (wait,) = (await create_handle().send("Refund", id="r")).pending
    answered = create_handle().answer(wait.id, approve=True)
    await blocking_step.started.wait()
    await create_handle().steer("Be brief")
    joined = create_handle().send("And kind", steer=True)
    await joined.accepted()
    blocking_step.released.set()
    results = [
        await answered,
        await joined,
        await create_handle().resume(),
        await create_handle().send("x", id="r"),
    ]
    assert [(result.text, result.ticks) for result in results] == [("Steered.", 3)] * 4
    assert (await create_handle().wait_for_idle()).status == "idle"
    assert b"Steered." in received
    assert b"OLD" not in received


async def test_user_with_the_role_answers_another_users_wait(ana, remote, model):
    model.add(call("cancel_debt", amount=5), "Done.")
    chat = remote.conversation()
    await chat.send("Please")
    async with RemoteAgent(ana.url, token="sam") as sam:
        (wait,) = await sam.pending()
        assert (await sam.conversation(wait.conversation).answer(wait.id, approve=True)).text == ""
    await chat.wait_for_idle()
    assert (await chat.messages())[-1].text == "Done."
    assert await chat.feedback("positive") == (await chat.view()).messages[-1].id


async def test_template_strings_are_accepted_as_text(ana, remote, model):
    model.add(call("refund_order", order="A1"), "Declined.")
    order = "A1"
    chat = remote.conversation()
    [wait] = (await chat.send(t"Refund {order}")).pending
    await chat.answer(wait.id, approve=False, reason=t"{order} was delivered")
    await chat.rename(t"Order {order}")
    await chat.feedback("negative", comment=t"About {order}")
    local_chat = ana.agent.conversation(chat.id)
    await suggest(local_chat, t"Track {order}")
    view = await chat.view()
    assert view.messages[0].text == "Refund A1"
    assert "A1 was delivered" in model.requests[-1].messages[-1].text
    assert view.title == "Order A1"
    assert view.suggestions == ["Track A1"]
    assert (await local_chat.records("feedback"))[0].data["comment"] == "About A1"


async def test_closing_the_client_does_not_abort_the_run(ana, model):
    blocking_step = BlockingStep("Later.")
    model.add(blocking_step)
    async with RemoteAgent(ana.url, token="ana") as remote:
        chat = remote.conversation()
        await chat.send("Go").accepted()
    blocking_step.released.set()
    await wait_until(ana.agent.conversation(chat.id).runs)
    assert (await ana.agent.conversation(chat.id).messages())[-1].text == "Later."


async def test_errors_name_the_cause_and_omit_the_token(ana):
    async with RemoteAgent(f"{ana.url}?token=WRONG") as remote:
        with pytest.raises(GatewayError, match="credentials") as raised:
            await remote.task("Hi")
        assert raised.value.status == 401
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with RemoteAgent(f"http://127.0.0.1:{unused.getsockname()[1]}?token=WRONG") as remote:
            with pytest.raises(GatewayError, match="Cannot reach") as raised:
                await remote.conversations()
    assert "WRONG" not in str(raised.value) + repr(remote)


def test_client_does_not_import_starlette():
    code = "import sys, viewfinder.client; assert 'starlette' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
