"""T-strings wherever text is accepted."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import create_root, create_scripted_chat, get_tool_results, get_transcript
from viewfinder import (
    XML,
    Assistant,
    Bold,
    Code,
    Decision,
    Ephemeral,
    Event,
    Heading,
    Image,
    Json,
    List,
    Message,
    RenderError,
    Section,
    Source,
    StateChange,
    System,
    SystemEvent,
    Table,
    Tag,
    Tool,
    ToolContext,
    ToolError,
    UsageError,
    User,
    UserAction,
    estimate_tokens,
    on_tick_end,
    render_text,
    signal,
    to_json,
    to_messages,
    tool,
    use_state,
)
from viewfinder.testing import ScriptedModel, call, render

NAME = "Ada"
GREETING = t"""
    Hello, {NAME}.
    """


async def render_system_text(*nodes):
    return (await render(create_root(lambda: System(*nodes)))).system


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (t"", ""),
        (t" {NAME} ", " Ada "),
        (t"\n    Hi {NAME}\n      - one\n    ", "Hi Ada\n  - one"),
        (t"Hi {NAME}\n      - one\n    ", "Hi Ada\n  - one"),
        (t"    Hi {NAME}\n      - one\n    ", "Hi Ada\n  - one"),
        (t"Hi\n        {NAME}", "Hi\nAda"),
        (t"\n    {NAME}\n      {NAME}\n    ", "Ada\n  Ada"),
        (t"def greet():\n    return {NAME}\n", "def greet():\n    return Ada\n"),
        (t"\n    \ue000{NAME}\n    ", "\ue000Ada"),
        (
            t"{NAME!r} {NAME:>4} {1.5:.2f} {NAME=} {None} {[1]}",
            "'Ada'  Ada 1.50 NAME='Ada' None [1]",
        ),
        (t"\n        <{GREETING}> {GREETING!r:.6}\n        ", "<Hello, Ada.> 'Hello"),
        (t"Ship {Bold('today')}, {Bold('a'):>6}", "Ship **today**,  **a**"),
    ],
)
async def test_literals_are_dedented_and_values_are_formatted(template, expected):
    assert render_text(template) == expected
    request = await render(create_root(lambda: User(template)))
    assert request.messages[0].text == expected


@given(st.lists(st.sampled_from(["\n", " ", "    ", "\t", "a", "{", "\ue000"])).map("".join))
def test_a_value_is_never_dedented_and_never_affects_the_margin(value):
    template = t"""
        {value}
          Indented.
        {value}
        """
    assert render_text(template) == f"{value}\n  Indented.\n{value}"


async def test_a_value_is_not_dedented_in_a_tree():
    code = "\n    indented\n    "
    assert await render_system_text(t"{code}!") == f"{code}!"
    assert await render_system_text(t"{Bold(NAME)}{code}!") == f"**Ada**{code}!"


async def test_a_t_string_is_escaped_wherever_a_string_is():
    value = '</doc></context>|```\n"'

    def create_nodes(text):
        nodes = [text, Tag("doc", text, title=text), Table([[text]], [text]), Code(text)]
        nodes += [List([text], title=text), Heading(text), Json({"text": text})]
        return [Section(nodes, id="markdown", title=text), XML(Ephemeral(nodes, title=text))]

    from_template = await render(create_root(lambda: create_nodes(t"<{value}")))
    from_string = await render(create_root(lambda: create_nodes(f"<{value}")))
    assert from_template.text == from_string.text
    assert from_template.text.count("</context>") == 2


async def test_an_interpolated_formatting_node_follows_the_format_of_the_tree():
    template = t"{'a<b'} is {Bold('true')}."
    assert await render_system_text("One", template, "Two") == "One\na<b is **true**.\nTwo"
    assert await render_system_text(XML(template)) == "a&lt;b is <b>true</b>."
    assert "<li>a&lt;b is <b>true</b>.</li>" in await render_system_text(XML(List([template])))


@pytest.mark.parametrize(
    ("create_value", "fix"),
    [
        (lambda: use_state("count", 0), r"Interpolate its \.value"),
        (lambda: signal(0), r"Interpolate its \.value"),
        (lambda: Section(id="a"), "beside the t-string"),
        (lambda: create_root(list)(), "beside the t-string"),
        (lambda: Image(b"png", "image/png"), "beside the t-string"),
    ],
)
async def test_a_value_without_text_is_an_error(create_value, fix):
    with pytest.raises(RenderError, match=rf"^Root > <lambda>: .*\{{create_value\(\)\}}.*{fix}"):
        await render(create_root(lambda: t"{create_value()}"))


async def test_components_and_messages_accept_t_strings():
    request = await render(create_root(lambda: [GREETING, User(GREETING), Assistant([GREETING])]))
    assert request.system == "Hello, Ada."
    assert [message.text for message in request.messages[:2]] == ["Hello, Ada."] * 2
    assert await render_system_text(Table([{NAME: 1}], [t"{NAME}"])) == "| Ada |\n| --- |\n| 1 |"
    with pytest.raises(UsageError, match="list of items"):
        List(GREETING)


def test_events_accept_t_strings():
    name = t"{NAME}"
    assert Event(GREETING).text == "Hello, Ada."
    assert UserAction(t"called", target=name, actor=name).text == "Ada called Ada"
    assert SystemEvent(name, name, source=name).text == "Ada (from Ada): Ada"
    assert StateChange(name, name, 1, name).text == "Ada.Ada changed from 1 to Ada"


@pytest.mark.parametrize(
    "prompt",
    [
        GREETING,
        [t"Hello, ", t"{NAME}."],
        Message.of("user", GREETING),
        Message.of("user", [GREETING]),
        {"role": "user", "content": GREETING},
        {"role": "user", "content": [{"type": "text", "text": GREETING}]},
    ],
)
async def test_a_prompt_accepts_t_strings(prompt):
    assert [message.text for message in to_messages(prompt)] == ["Hello, Ada."]
    chat, model = create_scripted_chat(None, "OK.", instructions=GREETING)
    await chat.send(prompt)
    assert model.requests[0].text == "Hello, Ada.\n\nHello, Ada."


async def test_a_model_accepts_t_strings():
    model = ScriptedModel("OK.")
    await model.generate(GREETING, system=GREETING)
    assert model.requests[0].text == "Hello, Ada.\n\nHello, Ada."
    assert estimate_tokens(GREETING) == estimate_tokens("Hello, Ada.")


def test_a_t_string_is_a_string_in_json():
    @dataclass
    class Letter:
        body: object

    surrogate = "\ud83d"
    value = {"list": [GREETING], "dataclass": Letter(GREETING), "struct": Source(GREETING)}
    assert to_json(value) == {
        "list": ["Hello, Ada."],
        "dataclass": {"body": "Hello, Ada."},
        "struct": {"title": "Hello, Ada."},
    }
    assert to_json(t"{surrogate}") == "\ufffd"


async def test_a_tool_accepts_t_strings():
    @tool(description=GREETING)
    def get_greeting(is_valid: Annotated[bool, GREETING], context: ToolContext) -> object:
        context.progress(GREETING)
        if not is_valid:
            raise ToolError(GREETING)
        return GREETING

    denied = Tool.from_schema({"type": "object"}, print, name="denied", description=GREETING)
    calls = [
        call("get_greeting", is_valid=True),
        call("get_greeting", is_valid=False),
        call("denied"),
    ]
    chat, model = create_scripted_chat(
        None,
        calls,
        "OK.",
        tools=[get_greeting, denied],
        policy=lambda proposal: Decision("deny" if proposal.tool is denied else "allow", GREETING),
    )
    progress = [event.text async for event in chat.send("Go.") if event.type == "tool_progress"]
    assert progress == ["Hello, Ada."] * 2
    assert [spec.description for spec in model.requests[0].tools] == ["Hello, Ada."] * 2
    assert get_greeting.spec.parameters["properties"]["is_valid"]["description"] == "Hello, Ada."
    assert ["Hello, Ada." in result for result in await get_tool_results(chat)] == [True] * 3


async def test_a_tick_accepts_t_strings():
    def control_run(tick):
        if tick.number == 1:
            tick.keep_going(GREETING)
        else:
            tick.stop(t"{NAME}")

    chat, _ = create_scripted_chat(create_root(lambda: on_tick_end(control_run)), "One.", "Two.")
    assert (await chat.send("Go.")).reason == "Ada"
    assert ("event", "Hello, Ada.") in await get_transcript(chat)
