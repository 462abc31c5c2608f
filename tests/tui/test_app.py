"""The full-screen app. Tests that use `app_runner` run locally and through a gateway."""

import asyncio

import pytest
from textual.app import App
from textual.widgets import Label

from tests.cli.shop import UNSAFE_TEXT, ask_user, stock_item
from tests.support import create_root
from tests.tui.driver import run_chat_app
from tests.waiting import simulate_latency, wait_until
from viewfinder import Agent, LanguageModel, ModelError, Section, ToolContext, Usage, Wait, tool
from viewfinder.events import TextDelta, TextReset
from viewfinder.kit import SubAgents
from viewfinder.testing import Say, ScriptedModel, call
from viewfinder.tui import ChatView, Composer, Transcript


class ManualModel(LanguageModel):
    """A model whose stream the test controls."""

    name = "manual"

    def __init__(self):
        self._steps = asyncio.Queue()

    def emit_event(self, event):
        self._steps.put_nowait(event)

    def finish_reply(self, text):
        self._steps.put_nowait(text)

    async def complete(self, request, emit):
        while True:
            step = await self._steps.get()
            if isinstance(step, str):
                return await ScriptedModel(step).complete(request, lambda event: None)
            emit(step)


class BuildJob:
    """A tool that reports progress until the test sets `finished`."""

    def __init__(self):
        self.finished = asyncio.Event()

    async def build_target(self, target: str, context: ToolContext) -> str:
        """Build a target."""
        # Progress is not logged, so it is repeated for a client that subscribes late.
        while not self.finished.is_set():
            context.progress("\x1b[32mlinking\x1b[0m")
            await simulate_latency(0.05)
        return "Built."


def create_editing_agent(*steps):
    """Return an agent whose tool `edit_file` needs approval, and the list of edited paths."""
    edited_paths = []

    @tool(requires_approval=True, preview=lambda _: {"diff": "@@ -1 +1 @@\n-old line\n+new line\n"})
    def edit_file(path: str) -> str:
        """Edit a file."""
        edited_paths.append(path)
        return "Edited."

    return Agent(model=ScriptedModel(*steps), tools=[edit_file]), edited_paths


def get_message_texts(request):
    return [message.text for message in request.messages]


# Runs


async def test_markdown_renders_while_streaming_and_resets_on_retry(app_runner):
    model = ManualModel()
    async with app_runner(Agent(model=model)) as driver:
        await driver.submit_text("Hello")
        model.emit_event(TextDelta("A **first** try\n\n- with a list"))
        await driver.wait_for_text("❯ Hello", "A first try", "• with a list")
        model.emit_event(TextReset())
        await driver.wait_until_hidden("first try")
        model.finish_reply("The <b>second</b> try")
        await driver.wait_for_final_text("The <b>second</b> try")


async def test_message_during_a_tool_call_steers_the_run(app_runner):
    job = BuildJob()
    model = ScriptedModel(call("build_target", target="app"), "Changed course.")
    async with app_runner(Agent(model=model, tools=[job.build_target])) as driver:
        await driver.submit_text("Build it")
        await driver.wait_for_text('build_target target="app"', "  linking", "Type to steer")
        await driver.submit_text("Use the debug profile")
        await driver.wait_for_text("↳ Use the debug profile")
        job.finished.set()
        await driver.wait_for_final_text("Changed course.")
        await driver.wait_for_text("❯ Use the debug profile", "Built.")
    assert get_message_texts(model.requests[1])[-2:] == ["Built.", "Use the debug profile"]


@pytest.mark.parametrize("key", ["escape", "ctrl+c"])
async def test_abort_keeps_the_partial_reply(app_runner, key):
    model = ManualModel()
    async with app_runner(Agent(model=model)) as driver:
        await driver.submit_text("Hello")
        model.emit_event(TextDelta("Once upon"))
        await driver.wait_for_text("Once upon")
        await driver.pilot.press(key)
        await driver.wait_for_final_text("Aborted.")
        assert "Once upon" in driver.screen_text


async def test_sub_agent_tool_calls_are_shown(app_runner):
    job = BuildJob()
    child_model = ScriptedModel(call("build_target", target="x"), "Ok.")
    child = Agent(name="builder", model=child_model, tools=[job.build_target])
    model = ScriptedModel("Hi.", call("subagent", agent="builder", task="Build"), "It is built.")
    async with app_runner(Agent(model=model, tools=[SubAgents(child)])) as driver:
        await driver.submit_text("Hello")
        await driver.wait_for_final_text("Hi.")
        await driver.submit_text("Delegate")
        await driver.wait_for_text("[builder] → build_target(")
        job.finished.set()
        await driver.wait_for_final_text("It is built.")


async def test_failed_run_is_shown_and_can_be_retried(app_runner):
    model = ScriptedModel(ModelError("Down."), "Back.")
    async with app_runner(Agent(model=model)) as driver:
        await driver.submit_text("Hello")
        await driver.wait_for_text("/retry")
        await driver.submit_text("/retry")
        await driver.wait_for_final_text("Back.")
    assert get_message_texts(model.requests[1]) == ["Hello"]


async def test_render_error_is_shown_once_with_its_line():
    agent = Agent(create_root(lambda: {}["orders"]), model=ScriptedModel())
    async with run_chat_app(agent) as driver:
        await driver.submit_text("Hello")
        await driver.wait_for_text("KeyError: 'orders'", "test_app.py:")
        assert driver.screen_text.count("KeyError") == 1


async def test_withdrawn_message_is_removed_from_the_queue():
    agent = Agent(model=ManualModel())
    conversation = agent.conversation()
    async with run_chat_app(agent, conversation) as driver:
        await driver.submit_text("Hello")
        await driver.wait_for_text("Thinking")
        queued_run = conversation.send("Never mind")
        await driver.wait_for_text("↳ Never mind")
        await queued_run.abort()
        await driver.wait_until_hidden("Never mind")


# Waits


async def test_approval_shows_its_diff_and_ignores_single_keystrokes(app_runner):
    agent, edited_paths = create_editing_agent(call("edit_file", path="a.py"), "All done.")
    async with app_runner(agent) as driver:
        await driver.submit_text("Fix it")
        await driver.wait_for_text("Allow edit_file?", "path: a.py", "-old line", "+new line")
        await driver.pilot.press("enter", "y", "a")
        assert edited_paths == []
        assert driver.app.query_one(Composer).text == "ya"
        await driver.pilot.click("#approve")
        await driver.wait_for_final_text("All done.")
        await driver.wait_until_hidden("Allow edit_file?")
    assert edited_paths == ["a.py"]


async def test_long_diff_scrolls_to_its_last_line():
    added_lines = "".join(f"+line {number}\n" for number in range(20_000))
    diff = added_lines + f"-{'word ' * 40}last\tone"

    @tool(requires_approval=True, preview=lambda _: {"diff": diff})
    def rewrite_file() -> None:
        """Rewrite a file."""

    agent = Agent(model=ScriptedModel(call("rewrite_file")), tools=[rewrite_file])
    async with run_chat_app(agent) as driver:
        await driver.submit_text("Go")
        await driver.wait_for_text("+line 0", "+line 5", "Approve", "❯ Go", "Type y to approve")
        driver.app.query_one("WaitPanel > Pager").scroll_end(animate=False)
        await driver.wait_for_text("+line 19999", "last", "one")


async def test_free_text_rejects_with_a_reason_and_always_approves_later_calls(app_runner):
    calls = [call("edit_file", path=path) for path in ("a", "b", "c")]
    agent, edited_paths = create_editing_agent(*calls, "All done.")
    async with app_runner(agent) as driver:
        await driver.submit_text("Fix it")
        await driver.wait_for_text("path: a")
        await driver.submit_text("Not that file")
        await driver.wait_for_text("path: b")
        await driver.submit_text("a")
        await driver.wait_for_final_text("All done.")
    assert "Not that file" in agent.model.requests[1].messages[-1].text
    assert edited_paths == ["b", "c"]


async def test_question_accepts_text_and_form_accepts_json(app_runner):
    def request_address() -> Wait:
        """Ask for the address."""
        return Wait("form", {"schema": {"zip": "integer"}})

    model = ScriptedModel(
        call("ask_user", question="Which size?"), call("request_address"), "Noted."
    )
    async with app_runner(Agent(model=model, tools=[ask_user, request_address])) as driver:
        await driver.submit_text("A shirt")
        await driver.wait_for_text("ask_user asks", "Which size?", "Your answer")
        await driver.submit_text("Large")
        await driver.wait_for_text("as JSON")
        await driver.submit_text('{"zip":   12}')
        await driver.wait_for_final_text("Noted.")
    answers = [request.messages[-1].text.replace(" ", "") for request in model.requests[1:]]
    assert answers == ["Large", '{"zip":12}']


async def test_reopened_conversation_shows_its_open_approval(app_runner):
    agent, edited_paths = create_editing_agent(
        call("edit_file", path="a.py"), "Something else.", "All done."
    )
    async with app_runner(agent) as driver:
        await driver.submit_text("Fix it")
        await driver.wait_for_text("Allow edit_file?")
        await driver.pilot.press("ctrl+n")
        await driver.wait_until_hidden("Fix it")
        await driver.submit_text("Another topic")
        await driver.wait_for_final_text("Something else.")

        await driver.pilot.press("ctrl+r")
        await driver.wait_for_text("Resume a conversation", "Fix it  waiting")
        await driver.pilot.press("down", "enter")
        await driver.wait_for_text("❯ Fix it", "Allow edit_file?")
        await driver.submit_text("y")
        await driver.wait_for_final_text("All done.")
    assert edited_paths == ["a.py"]


# Commands


async def test_tools_with_the_user_audience_are_slash_commands(app_runner):
    model = ScriptedModel("A file.")
    async with app_runner(Agent(model=model, tools=[stock_item])) as driver:
        await driver.pilot.press("/", "s")
        await driver.wait_for_text("/stock_item ITEM COUNT  Put an item on the shelf.")
        await driver.pilot.press("tab")
        await driver.submit_text(" 'green tea' count=3")
        await driver.wait_for_text("Stocked 3 green tea.")
        await driver.submit_text("/stock_item tea many")
        await driver.wait_for_text("integer")
        await driver.submit_text("/unknown")
        await driver.wait_for_text("There is no command /unknown")
        await driver.submit_text("/etc/hosts is what?")
        await driver.wait_for_final_text("A file.")
    assert get_message_texts(model.requests[0]) == ["/etc/hosts is what?"]


async def test_menu_lists_tools_when_several_characters_arrive_at_once():
    async with run_chat_app(Agent(model=ScriptedModel(), tools=[stock_item])) as driver:
        driver.app.query_one(Composer).insert("/st")
        await driver.wait_for_text("/stock_item ITEM COUNT")


# Display


async def test_gauge_shows_context_utilization(app_runner):
    usage = Usage(input_tokens=49_000, output_tokens=1_000)
    model = ScriptedModel(Say("Read.", usage=usage), context_window=100_000)
    async with app_runner(Agent(model=model)) as driver:
        await driver.submit_text("word " * 8000)
        await driver.wait_for_text("50% of 100,000 tokens")


async def test_markup_and_escape_sequences_are_shown_literally(app_runner):
    unsafe_text = UNSAFE_TEXT + " [@click=app.quit]q[/] &#13;"

    @tool(requires_approval=True, preview=lambda _: {"diff": unsafe_text})
    def echo_text(text: str) -> str:
        """Return the text."""
        return text

    model = ScriptedModel(Say(unsafe_text, [call("echo_text", text=unsafe_text)]), "The end.")
    root = create_root(
        lambda: [Section(unsafe_text, id="s", title="[red]Title", audience="user"), echo_text]
    )
    async with app_runner(Agent(root, model=model, name="[/]agent")) as driver:
        await driver.submit_text("[/]Go")
        await driver.wait_for_text("Allow echo_text?", "[bold red]x[/]", "[red]Title", "␛[2J")
        visible_text = driver.screen_text
        await driver.submit_text("y")
        await driver.wait_for_final_text("The end.")
        visible_text += driver.screen_text
        await driver.pilot.press("ctrl+r")
        await driver.wait_for_text("Resume a conversation", "[/]Go")
    assert not set(visible_text) & set("\x1b\x07\x9b\u202e\r")


async def test_tool_stdout_appears_in_the_transcript():
    def print_message() -> str:
        """Print a message."""
        print("a debugging print")
        return "Ok."

    agent = Agent(model=ScriptedModel(call("print_message"), "Done."), tools=[print_message])
    async with run_chat_app(agent) as driver:
        await driver.submit_text("Go")
        await driver.wait_for_text("· a debugging print")


async def test_long_transcript_renders_on_demand_and_keeps_its_scroll_position():
    def get_top_left_text():
        return [line[:20] for line in driver.screen_text.splitlines()[:20]]

    agent = Agent(model=ScriptedModel("The newest."))
    conversation = agent.conversation()
    roles = ["user", "assistant"] * 2500
    await conversation.import_messages(
        [{"role": role, "content": f"Line {index}."} for index, role in enumerate(roles)]
    )
    async with run_chat_app(agent, conversation) as driver:
        await driver.wait_for_text("Line 4999.")
        transcript = driver.app.query_one(Transcript)
        assert len(transcript.text.splitlines()) < 200

        visible_lines = set()
        for _ in range(12):
            await driver.pilot.press("pageup")
            visible_lines |= {line.strip("❯ ▁▂▃▄▅▆▇") for line in driver.screen_text.splitlines()}
        assert {f"Line {index}." for index in range(4850, 4980)} <= visible_lines

        expected_text = get_top_left_text()
        await conversation.send("From elsewhere")
        await wait_until(lambda: "The newest." in transcript.text)
        assert get_top_left_text() == expected_text

        await driver.submit_text("/help")
        await driver.wait_for_text("The newest.", "/resume")


async def test_ctrl_c_copies_the_selected_text():
    async with run_chat_app(Agent(model=ScriptedModel("Copy this."))) as driver:
        await driver.submit_text("Hello")
        await driver.wait_for_final_text("Copy this.")
        await driver.pilot.mouse_down(Transcript, offset=(3, 3))
        await driver.pilot.hover(Transcript, offset=(30, 3))
        await driver.pilot.mouse_up(Transcript, offset=(30, 3))
        await driver.pilot.press("ctrl+c")
        assert driver.app.clipboard == "Copy this."


async def test_chat_view_works_in_a_custom_app():
    class CustomApp(App):
        def __init__(self, agent, conversation):
            super().__init__()
            self.view = ChatView(agent, conversation)

        def compose(self):
            yield Label("Custom banner")
            yield self.view

    agent = Agent(model=ScriptedModel("Hi there."))
    async with run_chat_app(agent, app_class=CustomApp) as driver:
        await driver.submit_text("Hello")
        await driver.wait_for_text("Custom banner", "Hi there.")
