"""The agent that the command's tests run. The last message selects its model's reply."""

import asyncio
import json
import threading
from pathlib import Path

from viewfinder import Agent, LanguageModel, ModelError, ToolContext, Wait, tool
from viewfinder.events import TextDelta, TextReset
from viewfinder.testing import Say, ScriptedModel, call

UNSAFE_TEXT = "\x1b]0;title\x07\x1b[2J\x9b1m[bold red]x[/] \u202eend"
"""Escape sequences, Rich markup and a bidirectional override."""


@tool(requires_approval=True, preview=lambda _: {"diff": "-paid\n+refunded\n"})
def refund_order(order: str) -> str:
    """Refund an order."""
    with Path("refunds.txt").open("a") as file:
        print(order, file=file)
    return "Refunded."


def ask_user(question: str) -> Wait:
    """Ask the user."""
    return Wait(data={"question": question})


def echo_text(text: str, context: ToolContext) -> str:
    """Return the text."""
    print("a debugging print")
    context.progress(text)
    return text


def raise_error() -> str:
    """Fail."""
    raise ValueError(UNSAFE_TEXT)


def block_thread(context: ToolContext) -> None:
    """Never return."""
    context.progress("blocking")
    threading.Event().wait()


@tool(audience="user")
def stock_item(item: str, count: int = 1) -> str:
    """Put an item on the shelf."""
    return f"Stocked {count} {item}."


STEPS_BY_PROMPT = {
    "refund": call("refund_order", order="A1"),
    "ask": call("ask_user", question="Which size?"),
    "echo": call("echo_text", text="found"),
    "raise": call("raise_error"),
    "block": call("block_thread"),
    "unsafe": Say(
        UNSAFE_TEXT,
        calls=[
            call("echo_text", text=UNSAFE_TEXT),
            call("raise_error"),
            call("refund_order", order=UNSAFE_TEXT),
        ],
    ),
    "truncate": Say("Half an", stop="length"),
    "fail": ModelError("The provider is down."),
}
FIRST_ATTEMPTS_BY_PROMPT = {"retry same": "You said", "retry different": "Something else"}
"""The text that the model streams before it retries."""


class ShopModel(LanguageModel):
    """Logs each request to requests.jsonl, and echoes any message that selects no step."""

    name = "shop"

    async def complete(self, request, emit):
        messages = [[message.role, message.text] for message in request.messages]
        with Path("requests.jsonl").open("a") as file:
            print(json.dumps(messages), file=file)
        last_message = request.messages[-1]
        if last_message.text == "hang":
            emit(TextDelta("Thinking"))
            print("hanging", flush=True)
            await asyncio.Event().wait()
        if last_message.text in FIRST_ATTEMPTS_BY_PROMPT:
            emit(TextDelta(FIRST_ATTEMPTS_BY_PROMPT[last_message.text]))
            emit(TextReset())
        prefix = "Result: " if last_message.role == "tool" else "You said: "
        step = STEPS_BY_PROMPT.get(last_message.text, Say([prefix, last_message.text]))
        return await ScriptedModel(step).complete(request, emit)


agent = Agent(
    model=ShopModel(),
    tools=[refund_order, ask_user, echo_text, raise_error, block_thread, stock_item],
)
