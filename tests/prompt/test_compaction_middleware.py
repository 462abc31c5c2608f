"""Compaction's model calls go through `request` middleware."""

import copy

import pytest

from viewfinder import Agent, Compaction, Message, Middleware, ModelError
from viewfinder.events import Compacted
from viewfinder.testing import call

CARD_NUMBER = "4242424242424242"
LONG_INPUT = f"My card is {CARD_NUMBER}. " + "text " * 500


class Redaction(Middleware):
    def __init__(self, secret=CARD_NUMBER):
        self.secret = secret
        self.calls = []

    async def request(self, call, proceed):
        self.calls.append(call)
        messages = [
            Message.of(message.role, message.text.replace(self.secret, "[card]"))
            for message in call.request.messages
        ]
        request = copy.replace(call.request, messages=messages)
        return await proceed(copy.replace(call, request=request))


class CustomCompaction(Compaction):
    async def compact(self, job):
        *_, reply = [event async for event in job.model.stream(job.rendered, system="summarize")]
        return Compacted(cut=len(job.history) - 2, summary=Message.of("event", reply.text))


async def summarize_with_model(messages, earlier_summary, model):
    return (await model.generate(messages, system="summarize")).text


@pytest.mark.parametrize("trigger", ["overflow", "manual"])
@pytest.mark.parametrize(
    "compaction", [Compaction(), CustomCompaction(), Compaction(summarize=summarize_with_model)]
)
async def test_summary_calls_are_redacted_and_not_streamed(trigger, compaction):
    requests = []

    def generate_reply(request):
        requests.append(request)
        if trigger == "overflow" and len(requests) == 5:
            raise ModelError("Too long.", kind="overflow")
        return "SUMMARY" if "summarize" in request.system else "OK."

    redaction = Redaction()
    agent = Agent(
        model=generate_reply, middleware=[redaction], compaction=compaction, deps=lambda _: "deps"
    )
    deltas = []
    agent.subscribe(lambda _, event: event.type == "text_delta" and deltas.append(event.text))
    chat = agent.conversation(owner="ana")
    for _ in range(5):
        await chat.send(LONG_INPUT)
    if trigger == "manual":
        assert await chat.compact()
    await chat.send("Continue.")

    assert "SUMMARY" in requests[-1].text
    assert not any(CARD_NUMBER in request.text for request in requests)
    assert [call.purpose for call in redaction.calls] == [
        "compaction" if "summarize" in request.system else "reply" for request in requests
    ]
    assert {(call.deps, call.conversation.owner) for call in redaction.calls} == {("deps", "ana")}
    assert {call.model for call in redaction.calls} == {agent.model}
    assert "".join(deltas) == "OK." * 6


@pytest.mark.parametrize("card_number", [CARD_NUMBER, "4242 4242 4242 4242"])
async def test_truncation_does_not_cut_a_value_that_middleware_redacts(card_number):
    cards = f"card {card_number}, " * 60

    def list_cards(query: str) -> str:
        return cards

    requests = []

    def generate_reply(request):
        requests.append(request)
        return call("list_cards", query=cards) if len(requests) == 1 else "OK."

    middleware = [Redaction(card_number)]
    chat = Agent(model=generate_reply, tools=[list_cards], middleware=middleware).conversation()
    await chat.send(cards * 30)
    await chat.send("Thanks.")
    assert await chat.compact()
    summary_requests = [request for request in requests if "summarize" in request.system]
    assert "characters left out" in summary_requests[-1].text
    assert not any("42" in request.text for request in summary_requests)
