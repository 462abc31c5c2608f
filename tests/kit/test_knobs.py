"""Knobs, which are state that the model can set."""

import pytest

from tests.support import create_root, create_scripted_chat, get_tool_results
from viewfinder import RenderError, Section, component
from viewfinder.kit import Knobs, gate, knob, use_gate, use_knob
from viewfinder.testing import assert_prefix_kept, call, render

TONE = knob("plain", options=["plain", "formal"], description="How to write", group="style")


@component
def Settings():
    use_knob("tone", TONE)
    use_knob("sign_off", "Bye", max_length=6, pattern="^[A-Z]", group="style")
    use_knob(
        "depth",
        2,
        min=1,
        max=5,
        validate=lambda depth: depth != 4 or "four is unlucky",
        group="mix",
    )
    use_knob("ratio", 0.5, group="mix")
    use_knob("hidden", False, inline=True)


ROOT = create_root(lambda: [Knobs(), Settings()])


async def test_knobs_are_listed_wherever_they_are_in_the_tree():
    request = await render(ROOT)
    assert [spec.name for spec in request.tools] == ["set_knob"]
    assert (
        'Group style:\n- tone (select; options: ["plain","formal"]) = "plain": How' in request.text
    )
    assert "- depth (range; min: 1; max: 5) = 2" in request.text
    assert "hidden" not in request.text
    assert not (await render(create_root(lambda: Knobs()))).tools
    custom_list = Knobs(lambda knobs: Section([knob.name for knob in knobs], id="mine"))
    assert "tone\nsign_off" in (await render(create_root(lambda: [Settings(), custom_list]))).text


async def test_set_knob_updates_state_and_keeps_the_request_prefix():
    steps = [call("set_knob", name="ratio", value=1), call("set_knob", name="hidden", value=True)]
    chat, model = create_scripted_chat(ROOT, steps, "OK.")
    await chat.send("Go.")
    assert (await chat.snapshot()).state == {"ratio": 1.0, "hidden": True}
    assert_prefix_kept(model.requests)


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ({"name": "depth", "value": "3"}, "takes a whole number"),
        ({"name": "depth", "value": True}, "takes a whole number"),
        ({"name": "depth", "value": 6}, "at most 5"),
        ({"name": "depth", "value": 4}, "four is unlucky"),
        ({"name": "tone", "value": "rude"}, "one of"),
        ({"name": "sign_off", "value": "Farewell"}, "at most 6 characters"),
        ({"group": "style", "value": "formal"}, "'sign_off' must match"),
        ({"group": "mix", "value": 1}, "different types"),
        ({"group": "none", "value": 1}, "No knob is in"),
        ({"name": "nope", "value": 1}, "The knobs are: tone, sign_off"),
        ({"value": 1}, "exactly one"),
        ({"name": "depth", "group": "mix", "value": 1}, "exactly one"),
    ],
)
async def test_an_invalid_value_gives_an_error_and_changes_no_knob(arguments, expected_error):
    chat, model = create_scripted_chat(ROOT, call("set_knob", arguments), "OK.")
    await chat.send("Go.")
    assert expected_error in (await get_tool_results(chat))[0]
    assert model.requests[1].messages[-1].is_error
    assert (await chat.snapshot()).state == {}


async def test_a_momentary_knob_resets_when_the_run_ends():
    rendered_values = []

    def Zoom():
        zoom = use_knob("zoom", 1, momentary=True, resolve=lambda factor: factor * 100)
        rendered_values.append(zoom.resolved)
        return Knobs()

    chat, _ = create_scripted_chat(
        create_root(Zoom), call("set_knob", name="zoom", value=2), call("none"), "OK.", "OK."
    )
    await chat.send("One")
    await chat.send("Two")
    assert rendered_values == [100, 200, 200, 100]


async def test_two_knobs_cannot_share_a_name_even_under_keys():
    with pytest.raises(RenderError, match="Two knobs are named 'tone'"):
        await render(create_root(lambda: [Settings(key=1), Settings(key=2), Knobs()]))


async def test_a_description_and_a_rejection_reason_may_be_t_strings():
    def Depth():
        use_knob(
            "depth", 1, description=t"At most {3}", validate=lambda depth: t"{depth} is too deep"
        )
        return Knobs()

    set_depth = call("set_knob", name="depth", value=4)
    chat, model = create_scripted_chat(create_root(Depth), set_depth, "OK.")
    await chat.send("Go.")
    assert "= 1: At most 3" in model.requests[0].text
    assert "refused it: 4 is too deep" in (await get_tool_results(chat))[0]


@pytest.mark.parametrize("convert", [str, "{:>5}".format])
async def test_a_knob_or_gate_cannot_be_converted_to_text(convert):
    mounted = []

    def Controls():
        mounted.extend(
            [use_knob("level", 1), use_gate("check", gate("Check.", when=lambda _: False))]
        )
        return mounted[-1].element

    chat, _ = create_scripted_chat(create_root(Controls), "OK.")
    await chat.send("Hi")
    for value in mounted:
        with pytest.raises(TypeError, match="cannot be converted to text"):
            convert(value)
