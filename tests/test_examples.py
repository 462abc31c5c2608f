"""Each short example does what its docstring says."""

import runpy
from pathlib import Path

from tests.support import assert_valid_request
from viewfinder import Agent, Message, Usage
from viewfinder.testing import Say, ScriptedModel, assert_prefix_kept, call

EXAMPLES = Path(__file__).parents[1] / "examples"


def load_example(name, *steps):
    """Return a conversation of the example's agent, and the model that replies with `steps`."""
    agent = runpy.run_path(str(EXAMPLES / f"{name}.py"))["agent"]
    agent.model = ScriptedModel(*steps)
    return agent.conversation(), agent.model


async def test_the_manual_opens_a_chapter_for_one_run():
    chat, model = load_example(
        "manual", call("set_knob", name="milk", value=True), "Purge it.", "OK."
    )
    await chat.send("How do I froth?")
    await chat.send("Thanks.")
    chapter_texts = [
        [message.text for message in request.messages if message.name == "milk"][-1]
        for request in model.requests
    ]
    assert ["Purge the wand" in text for text in chapter_texts] == [False, True, False]
    assert_prefix_kept(model.requests)


async def test_the_gate_rejects_a_long_slogan():
    long_slogan = call("save_slogan", text="a b c d e f")
    short_slogan = call("save_slogan", text="Drink up")
    chat, model = load_example("verified", long_slogan, "Done.", short_slogan, "Really done.")
    assert (await chat.send("A slogan.")).text == "Really done."
    assert "It has 6 words." in model.requests[2].text


async def test_the_budget_warns_and_then_stops():
    step = Say(calls=[call("look_up", topic="tides")], usage=Usage(750))
    chat, model = load_example("token_budget", step, step, step)
    assert (await chat.send("Research.")).reason == "budget"
    assert ["nearly out" in request.text for request in model.requests] == [False, False, True]


async def test_old_turns_are_shortened():
    chat, model = load_example("short_timeline", "OK.")
    roles = ["user", "assistant"] * 12
    await chat.import_messages([Message.of(role, "word " * 50) for role in roles])
    await chat.send("Next.")
    lengths = [len(message.text) for message in model.requests[0].messages]
    assert max(lengths[:10]) <= 80
    assert lengths[10:] == [250] * 14 + [5]


async def test_the_model_is_chosen_by_state():
    triage = runpy.run_path(str(EXAMPLES / "escalation.py"))["Triage"]
    small_model = ScriptedModel(call("escalate"), "Small.")
    large_model = ScriptedModel("Large.")
    chat = Agent(triage(large_model), model=small_model).conversation()
    assert [(await chat.send(text)).text for text in ("Hard", "Easy")] == ["Large.", "Small."]


async def test_the_runner_offers_one_command():
    chat, model = load_example(
        "runner", call("execute", script="add a=1 b=2\nmultiply a=$_ b=4"), "12"
    )
    await chat.send("(1 + 2) * 4?")
    assert [spec.name for spec in model.requests[0].tools] == ["execute"]
    assert model.requests[1].messages[-1].text == "12.0"


async def test_the_coder_delegates_requests_approval_and_must_pass_its_check(tmp_path, monkeypatch):
    (tmp_path / "answer.txt").write_text("41\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHECK", "grep -x 42 answer.txt")
    subagent_steps = call("subagent", task="Find 41."), call("grep", pattern="41"), "In answer.txt."
    wrong_edit = call("edit", path="answer.txt", old_text="1", new_text="3")
    correct_edit = call("edit", path="answer.txt", old_text="3", new_text="2")
    chat, model = load_example(
        "coder", *subagent_steps, wrong_edit, "Done.", correct_edit, "Fixed."
    )
    result = await chat.send("Make it 42.")
    while result.pending:
        result = await chat.answer(result.pending[0].id, approve=True)
    assert (result.text, (tmp_path / "answer.txt").read_text()) == ("Fixed.", "42\n")
    assert "The check failed" in model.requests[-2].text
    assert_valid_request(model.requests[-1])
    assert len((EXAMPLES / "coder.py").read_text().splitlines()) < 100
