"""Many sends on one conversation."""

import asyncio
import contextvars

import pytest

from tests.support import (
    BlockedConversation,
    create_scripted_chat,
    get_tool_results,
    get_transcript,
    wait_for_lease_check,
)
from tests.waiting import wait_forever
from viewfinder import Agent, Middleware, ModelError, StoreError, UsageError, tool
from viewfinder.stores import MemoryStore
from viewfinder.testing import Say, ScriptedModel, call


def echo_last_message(request):
    return Say(["Re: ", request.messages[-1].text])


async def queue_behind_tool(store, *steps):
    """Block a run in a tool call, and queue the sends "a", "b" and "c" from the other agent."""
    blocked = await BlockedConversation(store, call("wait_for_release"), *steps).start_run()
    runs = [blocked.other.send(text) for text in "abc"]
    await runs[-1].accepted()
    return blocked, runs


def send_as_each_user(chat, user, names, text=None):
    """Send once for each of `names`, with the context variable `user` set to that name."""
    runs = []
    for name in names:
        user.set(name)
        runs.append(chat.send(text or name))
    return runs


async def assert_own_events(run, text):
    events = [event async for event in run]
    expected_types = ["run_started", "input_taken", "prompted", "replied", "run_finished"]
    assert [event.type for event in events if event.type in expected_types] == expected_types
    assert "".join(event.text for event in events if event.type == "text_delta") == f"Re: {text}"


async def test_each_queued_send_receives_exactly_its_own_runs_events(store):
    chat, _ = create_scripted_chat(None, *[echo_last_message] * 30, store=store)
    for number, run in enumerate([chat.send(str(number)) for number in range(30)]):
        await assert_own_events(run, number)


async def test_queued_sends_receive_events_from_runs_in_another_process(store):
    blocked, runs = await queue_behind_tool(store, "Done.", *[echo_last_message] * 3)
    blocked.release.set()
    for run, text in zip(runs, "abc", strict=True):
        await assert_own_events(run, text)


async def test_queued_sends_take_over_when_the_lease_owner_closes(store):
    blocked, runs = await queue_behind_tool(store, "Done.", *[echo_last_message] * 3)
    await blocked.chat.agent.aclose(grace=0)
    assert [(await run).text for run in runs] == ["Re: a", "Re: b", "Re: c"]


async def test_aborting_one_queued_send_does_not_affect_the_others(store):
    blocked, runs = await queue_behind_tool(store, "Done.", echo_last_message, echo_last_message)
    await runs[1].abort()
    assert (await runs[1]).status == "aborted"
    blocked.release.set()
    assert [(await run).text for run in runs] == ["Re: a", "", "Re: c"]


async def test_an_abort_resolves_every_queued_send(store):
    blocked, runs = await queue_behind_tool(store)
    await blocked.chat.abort()
    assert [(await run).status for run in runs] == ["aborted"] * 3


async def test_closing_the_agent_fails_every_queued_send(store):
    blocked, runs = await queue_behind_tool(store)
    await blocked.other.agent.aclose(grace=0)
    for run in runs:
        with pytest.raises(UsageError, match="was closed"):
            await run
    await blocked.chat.abort()


async def test_a_model_error_is_raised_only_by_the_send_that_caused_it(store):
    model_error = ModelError("No.", kind="invalid_request")
    chat, _ = create_scripted_chat(
        None, echo_last_message, echo_last_message, model_error, echo_last_message, store=store
    )
    *_, third_outcome, last_result = await asyncio.gather(
        *map(chat.send, "abcd"), return_exceptions=True
    )
    assert (third_outcome, last_result.text) == (model_error, "Re: d")


async def test_each_queued_run_has_its_senders_context_variables(store):
    user = contextvars.ContextVar("user")
    names = ["ada", "bo", "cy", "di"]
    get_user = tool(lambda: user.get(), name="get_user")
    chat, _ = create_scripted_chat(
        None, *[call("get_user"), "OK."] * 4, tools=[get_user], store=store
    )
    await asyncio.gather(*send_as_each_user(chat, user, names, "Who?"))
    assert await get_tool_results(chat) == names


async def test_a_queued_run_keeps_its_senders_context_variables_after_a_takeover(store):
    user = contextvars.ContextVar("user")
    observed = []
    all_queued = asyncio.Event()
    first_agent_blocked = asyncio.Event()

    async def reply_until_cy(request):
        await all_queued.wait()
        if request.messages[-1].text == "cy":
            first_agent_blocked.set()
            await wait_forever()
        return "OK."

    def record_user(request):
        observed.append((request.messages[-1].text, user.get()))
        return "OK."

    chat = Agent(model=ScriptedModel(*[reply_until_cy] * 4), store=store).conversation("c")
    other = Agent(model=ScriptedModel(*[record_user] * 4), store=store).conversation("c")
    await chat.send("Go.").accepted()
    runs = send_as_each_user(other, user, ["ada", "bo", "cy", "di"])
    await runs[-1].accepted()
    all_queued.set()
    await first_agent_blocked.wait()
    await wait_for_lease_check(store)  # A failed takeover attempt must not use up the context.
    await chat.agent.aclose(grace=0)
    await asyncio.gather(*runs)
    assert observed == [("cy", "cy"), ("di", "di")]


async def test_one_store_error_fails_every_queued_send_and_executes_none():
    class FailOnceStore(MemoryStore):
        remaining_failures = 1

        async def append(self, info, events):
            if events[-1].type == "run_finished" and self.remaining_failures:
                self.remaining_failures -= 1
                raise StoreError("The store is down.")
            await super().append(info, events)

    async def reply_once_all_are_queued(request):
        await runs[-1].accepted()
        return "OK."

    chat, model = create_scripted_chat(
        None, *[reply_once_all_are_queued] * 5, store=FailOnceStore()
    )
    runs = [chat.send(text) for text in "abcd"]
    outcomes = await asyncio.gather(*runs, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [StoreError] * 4
    assert len(model.requests) == 1


async def test_a_steer_withdrawn_as_the_reply_ends_is_not_taken():
    request_started = asyncio.Event()
    withdrawal_started = asyncio.Event()
    reply_returned = asyncio.Event()

    class BlockingStore(MemoryStore):
        async def append(self, info, events):
            if events[-1].type == "input_withdrawn":
                withdrawal_started.set()
                await reply_returned.wait()
            await super().append(info, events)

    class ReplyDuringWithdrawal(Middleware):
        async def request(self, call, proceed):
            request_started.set()
            await withdrawal_started.wait()
            reply = await proceed(call)
            reply_returned.set()
            return reply

    chat, _ = create_scripted_chat(
        None, "Done.", store=BlockingStore(), middleware=[ReplyDuringWithdrawal()]
    )
    run = chat.send("Go.")
    await request_started.wait()
    await chat.send("No, wait.", steer=True).abort()
    assert (await run).text == "Done."
    reopened = Agent(store=chat.agent.store).conversation(chat.id)
    assert await get_transcript(reopened) == [("user", "Go."), ("assistant", "Done.")]


async def test_a_repeated_id_keeps_the_first_sends_model_and_headers():
    chat, model = create_scripted_chat(None, "Once.")
    first = chat.send("Hi", id="m1", headers={"x-tenant": "a"})
    duplicate = chat.send("Hi", id="m1", model=ScriptedModel())
    assert (await first).text == (await duplicate).text == "Once."
    assert model.requests[0].settings["headers"] == {"x-tenant": "a"}


async def test_aborting_a_run_of_a_deleted_log_does_not_change_the_new_log():
    chat, _ = create_scripted_chat(None, "One.", "Two.", "New.")
    await chat.send("1")
    await chat.send("2")
    old_run = chat.resume()
    await old_run
    await chat.delete()
    await chat.send("Again.")
    await old_run.abort()
    assert await get_transcript(chat) == [("user", "Again."), ("assistant", "New.")]


async def test_an_id_reused_after_a_delete_has_its_own_headers():
    chat, model = create_scripted_chat(None, "One.", "Two.", "Three.")
    for options in ({"headers": {"x-tenant": "a"}}, {"headers": {"x-tenant": "b"}}, {}):
        await chat.send("Hi", id="m1", **options)
        await chat.delete()
    sent_headers = [request.settings.get("headers") for request in model.requests]
    assert sent_headers == [{"x-tenant": "a"}, {"x-tenant": "b"}, None]


async def test_aborting_a_resume_with_nothing_to_do_leaves_the_conversation_idle():
    chat, _ = create_scripted_chat(None)
    await chat.create()
    await chat.resume().abort()
    assert [event.type for event in await chat.log()] == ["created"]
