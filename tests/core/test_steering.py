"""Each control works from a second agent on the store, as it would from another process."""

import asyncio
import itertools
import threading

import pytest

from tests.support import (
    BlockedConversation,
    assert_valid_request,
    create_root,
    create_scripted_chat,
    get_tool_results,
    get_transcript,
    wait_for_lease_check,
)
from tests.waiting import wait_forever, wait_until
from viewfinder import Agent, UserAction, on_run_end, use_deps, use_state, work
from viewfinder.testing import ScriptedModel, call

BLOCKING_CALL = call("wait_for_release")
TWO_BLOCKING_CALLS = [call("wait_for_release", number=number) for number in (1, 2)]


async def start_closing(agent, grace):
    """Return a task that closes `agent`, once the close has reached the agent's runs.

    A close cancels model calls without a grace period, so a probe run's cancellation shows that.
    """
    probe_started = asyncio.Event()
    probe_cancelled = asyncio.Event()

    async def block_until_cancelled(request):
        probe_started.set()
        try:
            await wait_forever()
        finally:
            probe_cancelled.set()

    agent.conversation("probe").send("Block.", model=ScriptedModel(block_until_cancelled))
    await probe_started.wait()
    closing = asyncio.create_task(agent.aclose(grace=grace))
    await probe_cancelled.wait()
    return closing


async def test_a_steer_skips_the_calls_that_have_not_started(store):
    blocked = await BlockedConversation(store, TWO_BLOCKING_CALLS, "Turned.").start_run()
    await blocked.other.steer("Do something else.")
    blocked.release.set()
    assert (await blocked.run).text == "Turned."
    assert blocked.executed_calls == [1]
    *_, skipped, steer = blocked.model.requests[1].messages
    assert "skipped because the user sent a new message" in skipped.text
    assert steer.text == "Do something else."


async def test_a_follow_up_waits_until_the_agent_would_stop(store):
    blocked = await BlockedConversation(store, BLOCKING_CALL, "First.", "Second.").start_run()
    await blocked.other.follow_up("And then?")
    blocked.release.set()
    assert (await blocked.run).text == "Second."
    assert "And then?" not in blocked.model.requests[1].text
    assert blocked.model.requests[2].messages[-1].text == "And then?"


async def test_a_steer_during_the_last_reply_is_answered(store):
    async def steer_and_reply(request):
        await other.steer("Wait!")
        return "Done."

    chat, model = create_scripted_chat(None, steer_and_reply, "Waited.", store=store)
    other = Agent(store=store).conversation(chat.id)
    await chat.send("Go.")
    await chat.wait_for_idle()
    assert model.requests[1].messages[-1].text == "Wait!"


async def test_inject_steers_resumes_or_queues(store):
    blocked = BlockedConversation(store, BLOCKING_CALL, "One.", "Two.")
    assert await blocked.other.inject("Early.") == "queued"
    await blocked.start_run()
    assert await blocked.other.inject("During.") == "steered"
    blocked.release.set()
    await blocked.run
    assert await blocked.other.inject("After.") == "resumed"
    await blocked.chat.wait_for_idle()
    user_texts = [text for role, text in await get_transcript(blocked.chat) if role == "user"]
    assert user_texts == ["Early.", "Go.", "During.", "After."]
    blocked.model.assert_done()


async def test_resume_takes_queued_steering_and_then_follow_ups():
    chat, model = create_scripted_chat(None, "One.", "Two.", "Three.")
    await chat.send("Go.")
    await chat.follow_up("Later.")
    await chat.steer("Sooner.")
    assert (await chat.resume()).text == "Three."
    assert [request.messages[-1].text for request in model.requests] == ["Go.", "Sooner.", "Later."]


@pytest.mark.parametrize("marker", [True, False])
async def test_an_abort_closes_every_call_and_keeps_the_queue(store, marker):
    blocked = await BlockedConversation(store, [BLOCKING_CALL] * 2, "Back.").start_run()
    queued = blocked.other.send("Queued.")
    assert await blocked.other.abort(marker=marker)
    assert [(await run).status for run in (blocked.run, queued)] == ["aborted"] * 2
    first, second = await get_tool_results(blocked.chat)
    assert "interrupted" in first
    assert "outcome is unknown" in first
    assert second.startswith("Not run")
    assert not await blocked.chat.abort()
    assert (await blocked.chat.send("Hello?")).text == "Back."
    request = blocked.model.requests[1]
    assert_valid_request(request)
    assert [message.text for message in request.messages[-2:]] == ["Queued.", "Hello?"]
    assert ("The user interrupted the tools." in request.text) is marker


async def test_an_abort_during_a_reply_excludes_the_partial_text_from_the_history():
    async def stream_reply(request):
        yield "Once upon"
        await wait_forever()

    chat = Agent(model=stream_reply).conversation()
    run = chat.send("A story.")
    async for event in run:
        if event.type == "text_delta":
            await chat.abort()
    assert ((await run).status, (await run).text) == ("aborted", "Once upon")
    assert [role for role, _ in await get_transcript(chat)] == ["user", "event"]


async def test_an_abort_immediately_after_send_takes_effect(store):
    chat, _ = create_scripted_chat(None, lambda request: wait_forever(), store=store)
    run = chat.send("Go.")
    await chat.abort()
    assert (await run).status == "aborted"
    assert (await get_transcript(chat))[0] == ("user", "Go.")


async def test_cancelling_the_wait_for_a_run_aborts_it(store):
    blocked = await BlockedConversation(store, BLOCKING_CALL, "Back.").start_run()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(blocked.run, 0.01)
    assert (await blocked.chat.send("Hello?")).text == "Back."
    assert_valid_request(blocked.model.requests[1])


async def test_a_tool_thread_that_outlives_an_abort_changes_no_state():
    started = threading.Event()
    release = threading.Event()
    finished = threading.Event()

    def Counter():
        count = use_state("count", 0)

        def set_count_after_release() -> None:
            started.set()
            release.wait(30)
            try:
                count.set(1)
            finally:
                finished.set()

        return set_count_after_release

    chat, _ = create_scripted_chat(create_root(Counter), call("set_count_after_release"))
    chat.send("Go.")
    await wait_until(started.is_set)
    await chat.abort()
    release.set()
    await wait_until(finished.is_set)
    assert "outcome is unknown" in (await get_tool_results(chat))[0]
    assert (await chat.snapshot()).state == {}


async def test_an_event_added_during_a_run_skips_no_tool_call(store):
    blocked = await BlockedConversation(store, TWO_BLOCKING_CALLS, "OK.").start_run()
    await blocked.other.add(UserAction("opened", target="invoice 7"))
    blocked.release.set()
    await blocked.run
    assert blocked.executed_calls == [1, 2]
    last = blocked.model.requests[1].messages[-1]
    assert (last.role, last.text) == ("event", "The user opened invoice 7")


async def test_resume_does_not_take_the_lease_from_a_live_owner(store):
    blocked = await BlockedConversation(store, BLOCKING_CALL, "Done.").start_run()
    resumed_run = blocked.other.resume()
    await resumed_run.accepted()
    await wait_for_lease_check(store)
    blocked.release.set()
    assert (await resumed_run).text == (await blocked.run).text == "Done."
    assert blocked.executed_calls == [0]


async def test_closing_releases_a_run_after_its_current_tool_call(store):
    blocked = await BlockedConversation(store, TWO_BLOCKING_CALLS, "Done.").start_run()
    closing = await start_closing(blocked.chat.agent, grace=30)
    blocked.release.set()
    await closing
    assert blocked.executed_calls == [1]
    await blocked.other.agent.conversation("probe").delete()
    worker = asyncio.create_task(work(blocked.other.agent))
    await wait_until(lambda: len(blocked.model.requests) == 2)
    await blocked.other.wait_for_idle()
    worker.cancel()
    assert await get_tool_results(blocked.other) == ["released", "released"]


async def test_a_send_after_a_lease_release_is_answered(store):
    blocked = await BlockedConversation(store, BLOCKING_CALL, "Back.").start_run()
    await blocked.chat.agent.aclose(grace=0)
    assert (await blocked.other.send("Hello?")).text == "Back."
    assert "outcome is unknown" in (await get_tool_results(blocked.other))[0]
    assert blocked.model.requests[1].messages[-1].text == "Hello?"


async def test_aborting_a_queued_run_withdraws_its_input(store):
    blocked = await BlockedConversation(store, BLOCKING_CALL, "Done.").start_run()
    queued = blocked.other.send("Transfer the money.")
    await queued.abort()
    assert (await queued).status == "aborted"
    blocked.release.set()
    await blocked.run
    assert (await blocked.chat.wait_for_idle()).status == "idle"
    assert ("user", "Transfer the money.") not in await get_transcript(blocked.chat)


async def test_a_direct_call_during_a_run_does_not_replace_the_runs_hooks():
    deps_values = itertools.count()
    deps_at_run_end = []

    def Root():
        deps = use_deps()
        on_run_end(lambda result: deps_at_run_end.append(deps))

    async def list_commands_and_reply(request):
        await chat.commands()
        return "OK."

    chat, _ = create_scripted_chat(
        create_root(Root), list_commands_and_reply, deps=lambda info: next(deps_values)
    )
    await chat.send("Go.")
    assert deps_at_run_end == [0]
