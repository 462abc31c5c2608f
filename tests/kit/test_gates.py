"""Gates, which prevent the model from finishing."""

import pytest

from tests.support import assert_valid_request, create_root, create_scripted_chat
from viewfinder import Agent, RenderError, component, on_tick_end, tool
from viewfinder.kit import Knobs, SubAgents, gate, use_gate, use_knob
from viewfinder.testing import Say, call

WRITE_TOOL = tool(lambda: "Written.", name="write")


def create_gated_root(*extra_nodes, **gate_options):
    """Return a root with the tool `write`, and a gate that a call to that tool activates."""
    spec = gate("Run the tests.", when=lambda tick: "write" in tick.tools, **gate_options)
    return create_root(lambda: [WRITE_TOOL, use_gate("tests", spec).element, *extra_nodes])


async def test_an_active_gate_continues_the_run_until_the_model_clears_it():
    clear = call("set_knob", name="tests", value="inactive")
    defer = call("set_knob", name="tests", value="deferred")
    chat, model = create_scripted_chat(
        create_gated_root(), call("write"), defer, "Done?", clear, "Done."
    )
    assert (await chat.send("Go.")).text == "Done."
    gate_notes = [
        [message.text for message in request.messages if message.name == "gate tests"]
        for request in model.requests
    ]
    active = [bool(notes) and "withdrawn" not in notes[-1] for notes in gate_notes]
    assert active == [False, True, False, True, False]
    for request in model.requests:
        assert_valid_request(request)


async def test_a_gate_with_verify_is_cleared_only_by_verify():
    verdicts = ["1 test failed", True]

    @component
    def OtherKnob():
        use_knob("other", 1)
        return Knobs()

    root = create_gated_root(OtherKnob(), verify=lambda: verdicts.pop(0))
    clear_by_knob = call("set_knob", name="tests", value="inactive")
    chat, model = create_scripted_chat(root, call("write"), clear_by_knob, "Done?", "Done.")
    assert (await chat.send("Go.")).text == "Done."
    assert "no knob 'tests'" in model.requests[2].text
    assert "1 test failed" in model.requests[3].text
    assert verdicts == []


async def test_the_tick_limit_ends_the_run_and_the_gate_stays_active():
    chat, _ = create_scripted_chat(
        create_gated_root(verify=lambda: False), call("write"), *["Done."] * 5, max_ticks=3
    )
    assert [(await chat.send("Go.")).reason for _ in range(2)] == ["max_ticks"] * 2


async def test_a_gate_does_not_override_a_stop():
    def Budget():
        on_tick_end(lambda tick: tick.number == 2 and tick.stop("budget"))
        return use_gate("g", gate("Check.", when=lambda tick: True)).element, WRITE_TOOL

    chat, _ = create_scripted_chat(create_root(Budget), call("write"), "Done.")
    assert (await chat.send("Go.")).reason == "budget"


async def test_a_sub_agents_tool_call_activates_the_parents_gate():
    checks = []

    def record_check():
        checks.append(1)
        return True

    root = create_gated_root(
        SubAgents(Agent(name="helper", tools=[WRITE_TOOL])), verify=record_check
    )
    chat, _ = create_scripted_chat(
        root, call("subagent", task="Write."), call("write"), "Did.", "Done."
    )
    await chat.send("Go.")
    assert checks == [1]


async def test_a_gate_without_verify_raises_if_its_element_is_not_rendered():
    def UnrenderedGate():
        use_gate("g", gate("Check.", when=bool))

    chat, _ = create_scripted_chat(create_root(UnrenderedGate))
    with pytest.raises(RenderError, match=r"Render \.element"):
        await chat.send("Go.")


@pytest.mark.parametrize("stop", ["refusal", "length"])
async def test_a_gate_does_not_continue_after_a_refusal_or_truncated_reply(stop):
    chat, _ = create_scripted_chat(
        create_gated_root(verify=lambda: False), call("write"), Say("No.", stop=stop)
    )
    assert (await chat.send("Go.")).reason == stop


async def test_instructions_and_verdicts_may_be_t_strings():
    command = "pytest"
    verdicts = [t"{2} tests failed", True]
    spec = gate(t"Run {command}.", when=lambda tick: True, verify=lambda: verdicts.pop(0))
    root = create_root(lambda: use_gate("tests", spec).element)
    chat, model = create_scripted_chat(root, "Done?", "Done.")
    assert (await chat.send("Go.")).text == "Done."
    assert "Run pytest.\nThe check failed:\n2 tests failed" in model.requests[1].text
