"""System text: dynamic instructions, indentation, and objects that have no text."""

from functools import partial

import pytest

from tests.support import create_root
from viewfinder import (
    XML,
    Agent,
    Bold,
    ConversationInfo,
    Last,
    RenderError,
    Section,
    System,
    UsageError,
    User,
    component,
    tool,
    use_computed,
    use_deps,
    use_ref,
    use_signal,
    use_state,
)
from viewfinder.testing import ScriptedModel, render


def get_text() -> str:
    return "Be brief."


async def fetch_text() -> str:
    return "Be brief."


def get_owner(info: ConversationInfo) -> str:
    return f"Help {info.owner}."


def get_weather(city: str) -> str:
    return city


class TextSource:
    async def __call__(self) -> str:
        return "Be brief."


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"instructions": get_text}, "Be brief."),
        ({"instructions": fetch_text}, "Be brief."),
        ({"instructions": lambda: fetch_text()}, "Be brief."),
        ({"instructions": TextSource()}, "Be brief."),
        ({"instructions": partial(get_weather, "Oslo")}, "Oslo"),
        ({"instructions": component(get_text)}, "Be brief."),
        ({"instructions": get_owner}, "Help ana."),
        ({"instructions": lambda: use_deps()["text"]}, "From deps."),
        ({"instructions": lambda: [get_text, None]}, "Be brief."),
        ({"instructions": [fetch_text, "Two.", [get_owner]]}, "Be brief.\nTwo.\nHelp ana."),
        ({"role": lambda info: info.owner, "instructions": "Two."}, "You are ana.\nTwo."),
        ({"role": lambda: None}, ""),
    ],
)
async def test_a_function_gives_system_text(options, expected):
    model = ScriptedModel("OK.")
    agent = Agent(model=model, deps=lambda info: {"text": "From deps."}, **options)
    await agent.conversation(owner="ana").send("Go.")
    assert model.requests[0].system == expected
    assert not model.requests[0].tools


@pytest.mark.parametrize("option", ["instructions", "role"])
async def test_the_function_is_called_on_each_render(option):
    model = ScriptedModel("OK.", "OK.")
    chat = Agent(model=model, **{option: lambda: use_state("tone", "calm").value}).conversation()
    await chat.send("Go.")
    await chat.set_state("tone", "stern")
    await chat.send("Go.")
    assert "calm" in model.requests[0].system
    assert "stern" in model.requests[1].system


@pytest.mark.parametrize("option", ["instructions", "role"])
@pytest.mark.parametrize(
    "value", [get_weather, lambda context, agent: "", tool(get_text), component(get_weather)]
)
def test_a_function_that_cannot_give_text_is_refused(option, value):
    with pytest.raises(UsageError, match=r"tools=|required props"):
        Agent(**{option: value})


@pytest.mark.parametrize(
    "node",
    [
        System(get_text),
        System([get_text, fetch_text]),
        System(XML(Last(partial(get_text)))),
        Section(get_text, id="a"),
        User(get_text),
        Bold(get_text),
        t"{get_text}",
    ],
)
async def test_a_function_in_place_of_text_is_an_error(node):
    with pytest.raises(RenderError, match="Call it"):
        await render(create_root(lambda: node))


async def test_a_node_can_contain_a_declared_tool_or_a_component_with_tools():
    node = System("Text.", tool(get_text), component(lambda: get_weather)())
    request = await render(create_root(lambda: node))
    assert [spec.name for spec in request.tools] == ["get_text", "get_weather"]


@pytest.mark.parametrize(
    "text",
    [
        "Steps:\n    1. Ask.\n    2. Answer.",
        "Rules\n    - Be kind.\n      - Always.",
        "Reply like this:\n    Thank you.",
        "Use this format.\n    name: value",
        "def f():\n    return 1",
        "def f():\n        return 1\n",
        "    first\n    second",
    ],
)
async def test_deliberate_indentation_is_kept(text):
    assert (await render(create_root(lambda: System(text)))).system == text
    assert (await render(Agent(instructions=text))).system == text


async def test_source_indentation_is_removed():
    code = "def f():\n    return 1"
    with_value = f"""
        Review:
        {code}
        """
    with_backslash = """\
        Rules:
          - Be kind.
        """
    request = await render(Agent(instructions=[with_value, with_backslash, "One.\n    Two."]))
    assert request.system == f"Review:\n{code}\nRules:\n  - Be kind.\nOne.\nTwo."


@pytest.mark.parametrize(
    "use_value",
    [
        lambda: use_state("count", 1),
        lambda: use_signal(1),
        lambda: use_computed(lambda: 1),
        lambda: use_ref("count", 1),
    ],
)
@pytest.mark.parametrize(
    "to_node",
    [str, "{}".format, "{:>3}".format, "%s".__mod__, lambda value: t"{value}", System],
)
async def test_a_value_holder_is_never_sent_as_text(use_value, to_node):
    with pytest.raises(RenderError, match=r"\.value"):
        await render(create_root(lambda: to_node(use_value())))


async def test_an_f_string_takes_formatting_nodes_and_no_others():
    assert (await render(Agent(instructions=f"Be {Bold('brief')}."))).system == "Be **brief**."
    for node in [Section(id="a"), component(get_text)()]:
        with pytest.raises(TypeError, match="beside"):
            f"{node}"


async def test_a_function_that_requires_tool_arguments_is_a_tool_inside_a_node():
    def find_order(number: int) -> str:
        """Return an order."""
        return "Shipped."

    model = ScriptedModel("OK.")
    root = create_root(lambda: System("Use find_order.", find_order))
    await Agent(root, model=model).task("Go.")
    assert model.requests[0].system == "Use find_order."
    assert [spec.name for spec in model.requests[0].tools] == ["find_order"]
