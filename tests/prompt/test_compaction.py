"""Compaction of a history that exceeds the context window."""

import pytest

from tests.support import assert_valid_request
from viewfinder import (
    Agent,
    Compaction,
    Message,
    ModelError,
    Section,
    Timeline,
    component,
    tool,
    use_tick,
)
from viewfinder.testing import ScriptedModel, call


class LimitedWindowModel(ScriptedModel):
    """Rejects a request that exceeds `window`, as a provider does, and answers summary requests."""

    def __init__(self, *steps, window=8000, is_window_known=True):
        super().__init__(*steps, context_window=window if is_window_known else None)
        self.window = window
        self.summary_requests = []
        self.overflow_count = 0

    async def complete(self, request, emit):
        if request.tokens > self.window:
            self.overflow_count += 1
            raise ModelError("prompt is too long", kind="overflow")
        if "You summarize" not in request.system:
            assert_valid_request(request)
            return await super().complete(request, emit)
        self.summary_requests.append(request)
        summarizer = ScriptedModel(f"Summary {len(self.summary_requests)}.")
        return await summarizer.complete(request, emit)


def create_read_tool(line_count):
    @tool(name="read")
    def read_file(path: str) -> str:
        return "line " * line_count

    return read_file


@pytest.mark.parametrize("is_window_known", [True, False])
async def test_a_long_tool_loop_finishes_in_a_small_window(store, is_window_known):
    steps = [call("read", path=f"file{n % 7}.py") for n in range(499)]
    model = LimitedWindowModel(*steps, "Done.", is_window_known=is_window_known)
    chat = Agent(
        model=model, tools=[create_read_tool(100)], max_ticks=500, store=store
    ).conversation()
    assert (await chat.send("Read everything.")).text == "Done."
    history = await Agent(store=store).conversation(chat.id).messages()
    assert [message.text for message in history if message.role == "tool"] == ["line " * 100] * 499
    assert all("Read everything." in request.text for request in model.requests)
    assert bool(model.overflow_count) is not is_window_known
    assert 2 <= len(model.summary_requests) <= 40
    assert "<earlier-summary>\nSummary 1." in model.summary_requests[1].text
    assert "read: file0.py, file1.py" in model.requests[-1].messages[0].text


async def test_old_results_are_cleared_before_anything_is_summarised():
    model = LimitedWindowModel(*[call("read", path="a")] * 15, "Done.")
    await Agent(model=model, tools=[create_read_tool(400)]).task("Read.")
    texts = [message.text for message in model.requests[-1].messages if message.role == "tool"]
    assert texts[0].startswith("[Cleared")
    assert texts[-5:] == ["line " * 400] * 5
    assert model.summary_requests == []


async def test_one_result_larger_than_the_window_is_truncated():
    model = LimitedWindowModel(call("read", path="a"), "Done.")
    assert await Agent(model=model, tools=[create_read_tool(19_000)]).task("Read.") == "Done."
    assert "characters left out" in model.requests[1].text


async def test_oversized_input_is_an_overflow_error_and_the_conversation_stays_usable():
    model = LimitedWindowModel("Hello.")
    chat = Agent(model=model).conversation()
    with pytest.raises(ModelError, match="compaction cannot make it fit") as caught:
        await chat.send("word " * 20_000)
    assert caught.value.kind == "overflow"
    assert (await chat.send("Something short.")).text == "Hello."


async def test_attempts_are_bounded_when_every_request_overflows():
    attempts = []

    def overflow_unless_summary(request):
        attempts.append(request)
        if "You summarize" in request.system:
            return "Summary."
        raise ModelError("too long", kind="overflow")

    chat = Agent(model=overflow_unless_summary).conversation()
    await chat.import_messages(
        [Message.of(role, "x" * 400) for role in ("user", "assistant") * 100]
    )
    with pytest.raises(ModelError, match="does not fit"):
        await chat.send("Go.")
    assert sum("You summarize" not in request.system for request in attempts) <= 5


async def test_a_filtered_message_is_excluded_from_a_summary():
    model = LimitedWindowModel("OK.")
    chat = Agent(
        Timeline(filter=lambda message: "SECRET" not in message.text), model=model
    ).conversation()
    texts = ["SECRET plan", "Noted.", "Public plan", "Noted.", "Last message", "Noted."]
    await chat.import_messages(
        [Message.of(("user", "assistant")[index % 2], text) for index, text in enumerate(texts)]
    )
    assert await chat.compact()
    await chat.send("Go.")
    assert "Public plan" in model.summary_requests[0].text
    assert "SECRET" not in model.summary_requests[0].text + model.requests[0].text
    assert "Summary 1." in model.requests[0].messages[0].text
    assert "Public plan" not in model.requests[0].text


async def test_the_summariser_can_be_replaced_and_compaction_disabled():
    async def count_messages(messages, earlier_summary):
        return f"{len(messages)} messages went."

    history = [Message.of(role, "x" * 2000) for role in ("user", "assistant") * 20]
    for compaction in (Compaction(summarize=count_messages), None):
        model = LimitedWindowModel("OK.")
        chat = Agent(model=model, compaction=compaction).conversation()
        await chat.import_messages(history)
        if compaction:
            await chat.send("Go.")
            assert "messages went." in model.requests[0].text
        else:
            with pytest.raises(ModelError):
                await chat.send("Go.")
        assert model.summary_requests == []


@pytest.mark.parametrize("is_window_known", [True, False])
async def test_superseded_sections_are_removed_before_any_history(is_window_known):
    @component
    def Root():
        return [
            Section(f"{use_tick().number} " + "x" * 12_000, id="s"),
            create_read_tool(5),
            Timeline(),
        ]

    model = LimitedWindowModel(
        *[call("read", path="a")] * 20, "Done.", is_window_known=is_window_known
    )
    assert await Agent(Root, model=model).task("Read.") == "Done."
    assert model.summary_requests == []
    assert model.overflow_count <= 2


async def test_a_long_history_is_compacted_to_a_small_unknown_window():
    model = LimitedWindowModel("OK.", is_window_known=False)
    chat = Agent(model=model).conversation()
    await chat.import_messages(
        [Message.of(role, "x" * 2000) for role in ("user", "assistant") * 300]
    )
    assert (await chat.send("Go.")).text == "OK."
