"""An agent with only instructions and tools reuses its frame. No state may leak through it."""

from tests.support import create_scripted_chat
from viewfinder import Middleware, Section, component, use_info
from viewfinder.testing import call


def send_ping() -> str:
    """Check the connection."""
    return "pong"


async def test_each_conversation_sends_its_own_history():
    chat, model = create_scripted_chat(
        None, call("send_ping"), "One.", "Two.", instructions="Hi.", tools=[send_ping]
    )
    await chat.send("Mine.")
    await chat.agent.conversation().send("Yours.")
    assert [message.text for message in model.requests[1].messages] == ["Mine.", "", "pong"]
    assert model.requests[2].text == "Hi.\n\nYours."
    assert [tool.name for tool in model.requests[2].tools] == ["send_ping"]


async def test_a_frame_change_by_middleware_affects_only_that_tick():
    class GuestRestrictions(Middleware):
        async def frame(self, frame, conversation):
            if conversation.owner == "guest":
                frame.tools.clear()
                frame.system.clear()
                frame.settings["seed"] = 1

    options = {"instructions": "Secret.", "tools": [send_ping], "middleware": [GuestRestrictions()]}
    chat, model = create_scripted_chat(None, *"1234", **options)
    for owner in ("guest", "staff", "guest", "staff"):
        await chat.agent.conversation(owner=owner).send("Hi")
    sent = [(request.system, len(request.tools), request.settings) for request in model.requests]
    assert sent == [("", 0, {"seed": 1}), ("Secret.", 1, {})] * 2


async def test_components_among_the_instructions_render_for_each_conversation():
    @component
    def Greeting():
        return f"You serve {use_info().owner}."

    chat, model = create_scripted_chat(None, "1", "2", instructions=Greeting())
    for owner in ("ann", "bob"):
        await chat.agent.conversation(owner=owner).send("Hi")
    assert [request.system for request in model.requests] == ["You serve ann.", "You serve bob."]


async def test_a_node_that_is_included_later_is_rendered():
    chat, model = create_scripted_chat(None, "1", "2", instructions="Hi.")
    await chat.send("One")
    chat.agent.include(Section("It rains.", id="weather"))
    await chat.send("Two")
    assert ["It rains." in request.text for request in model.requests] == [False, True]
