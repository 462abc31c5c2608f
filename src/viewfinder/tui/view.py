"""The widget that connects the other widgets to one conversation of an agent."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.events import Print
from textual.timer import Timer
from textual.widgets import Static

from viewfinder import Answer, Conversation, LaggingError, Pending, Run, ViewfinderError
from viewfinder.events import TextReset
from viewfinder.tui.composer import Composer
from viewfinder.tui.context_gauge import ContextGauge
from viewfinder.tui.conversation_picker import ConversationPicker
from viewfinder.tui.entries import NoticeEntry, UserEntry
from viewfinder.tui.errors import format_error
from viewfinder.tui.labels import (
    format_command_menu,
    format_queue,
    format_sections,
    format_status_line,
)
from viewfinder.tui.slash_commands import (
    COMMON_COMMANDS,
    SlashCommand,
    build_menu,
    execute_command,
    parse_command,
)
from viewfinder.tui.state import ChatState
from viewfinder.tui.text import truncate_line
from viewfinder.tui.transcript import Transcript
from viewfinder.tui.types import AnyAgent, AnyConversation, AnyRun, get_status
from viewfinder.tui.wait_panel import WaitPanel
from viewfinder.tui.waits import format_input_hint, parse_answer, send_answer, should_prompt

_REDRAW_INTERVAL = 1 / 20
_MAX_LISTED_CONVERSATIONS = 200
_MAX_PRINTED_LINE_LENGTH = 500
_PAGE_OVERLAP_LINES = 2
_SUBSCRIPTION_WORKER_GROUP = "subscription"
_BUILTIN_COMMANDS = frozendict(
    new="Start a new conversation", resume="Open an earlier one", **COMMON_COMMANDS
)


class ChatView(Vertical):
    """A complete chat interface, which can be mounted in any Textual app.

    Args:
        agent: A local agent, or a remote one behind a gateway.
        conversation: The conversation to open. By default, a new one.
        id: The widget's id.
        classes: The widget's CSS classes.
    """

    DEFAULT_CSS = """
    ChatView {
        & > #body { height: 1fr; }
        & #sections { width: 30%; padding: 1 2; background: $surface; scrollbar-size-vertical: 1; }
        & > #queued, & > #menu { padding: 0 3; max-height: 10; }
        & > #footer { height: 1; padding: 0 2; }
        & #status { width: 1fr; text-wrap: nowrap; text-overflow: ellipsis; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "abort_run", "Abort", priority=True),
        Binding("ctrl+n", "create_conversation", "New"),
        Binding("ctrl+r", "select_conversation", "Resume"),
        Binding("pageup", "scroll_transcript(-1)", show=False, priority=True),
        Binding("pagedown", "scroll_transcript(1)", show=False, priority=True),
    ]

    def __init__(
        self,
        agent: AnyAgent,
        conversation: AnyConversation | None = None,
        *,
        id: str | None = None,
        classes: str | None = None,
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.agent = agent
        self.conversation = conversation or agent.conversation()
        self.state = ChatState()
        self._is_subscribed = False
        self._redraw_timer: Timer | None = None
        self._command_menu = build_menu((), _BUILTIN_COMMANDS)
        self._was_typing_command = False
        self._partial_output = ""
        """The captured output after its last newline."""

    def compose(self) -> ComposeResult:
        with Horizontal(id="body"):
            yield Transcript()
            yield VerticalScroll(Static(), id="sections", can_focus=False)
        yield Static(id="queued")
        yield WaitPanel()
        yield Static(id="menu")
        yield Composer()
        with Horizontal(id="footer"):
            yield Static(id="status")
            yield ContextGauge()

    def open(self, conversation: AnyConversation) -> None:
        """Switch to `conversation`. A run in the previous conversation continues."""
        self.workers.cancel_group(self, _SUBSCRIPTION_WORKER_GROUP)
        self.conversation = conversation
        self.state = ChatState()
        self._is_subscribed = False
        self._redraw_widgets(scroll_to_end=True)
        self._ensure_subscription()
        self._start_operation(lambda: self._resume_interrupted_run(conversation))

    def send(self, text: str) -> None:
        """Send `text` as a user message. During a run, it steers that run."""
        conversation = self.conversation
        steer = self.state.status != "idle"
        self._start_operation(
            lambda: self._monitor_run(conversation.send(text, steer=steer)), input_text=text
        )

    def answer(self, wait: Pending, answer: Answer) -> None:
        """Submit `answer` to the open `wait`."""
        self._start_operation(
            lambda: self._monitor_run(send_answer(self.conversation, wait, answer))
        )

    # Key bindings

    def action_abort_run(self) -> None:
        if self.conversation.id:
            self._start_operation(self.conversation.abort)

    def action_create_conversation(self) -> None:
        self.open(self.agent.conversation(**self._get_tenant_filter()))

    def action_select_conversation(self) -> None:
        self._start_operation(self._show_conversation_picker)

    def action_scroll_transcript(self, page_count: int) -> None:
        transcript = self.query_one(Transcript)
        page_height = transcript.size.height - _PAGE_OVERLAP_LINES
        transcript.scroll_relative(y=page_count * page_height, animate=False)

    # Message handlers

    def on_mount(self) -> None:
        self.begin_capture_print()
        self.query_one(Composer).focus()
        self.open(self.conversation)

    def on_composer_submitted(self, event: Composer.Submitted) -> None:
        wait = self.query_one(WaitPanel).wait
        match parse_command(event.text):
            case None if wait:
                self.answer(wait, parse_answer(wait, event.text))
            case None:
                self.send(event.text)
            case SlashCommand(name="new"):
                self.action_create_conversation()
            case SlashCommand(name="resume"):
                self.action_select_conversation()
            case SlashCommand(name="retry"):
                self._start_operation(lambda: self._monitor_run(self.conversation.resume()))
            case SlashCommand(name="quit"):
                self.app.exit()
            case SlashCommand() as command:
                self.state.add_entry(UserEntry(event.text))
                self._start_operation(lambda: self._execute_slash_command(command))
        self._redraw_widgets(scroll_to_end=True)

    def on_wait_panel_answered(self, event: WaitPanel.Answered) -> None:
        self.answer(event.wait, event.answer)
        self.query_one(Composer).focus()

    def on_text_area_changed(self, event: Composer.Changed) -> None:
        # A paste or fast typing delivers several characters before this handler runs.
        is_typing_command = event.text_area.text.startswith("/")
        if is_typing_command and not self._was_typing_command:
            self._start_operation(self._load_command_menu)
        self._was_typing_command = is_typing_command
        self._redraw_command_menu()

    def on_print(self, event: Print) -> None:
        """Add captured stdout and stderr to the transcript, since the screen would hide them."""
        *complete_lines, partial_line = (self._partial_output + event.text).split("\n")
        self._partial_output = _discard_overwritten_text(partial_line.rstrip("\r"))
        for line in complete_lines:
            if line.strip():
                text = _discard_overwritten_text(line.rstrip())
                self.state.add_entry(NoticeEntry(truncate_line(text, _MAX_PRINTED_LINE_LENGTH)))
        self._schedule_redraw()

    # Background operations

    def _start_operation(
        self, operation: Callable[[], Awaitable[object]], input_text: str = ""
    ) -> None:
        """Run `operation` in a worker. On failure, show the error and restore `input_text`."""

        async def run_operation() -> None:
            try:
                await operation()
                self._ensure_subscription()
            except Exception as error:  # A command or a render runs user code.
                self.state.add_entry(NoticeEntry(format_error(error), style="red"))
                self.query_one(Composer).insert(input_text)
            self._schedule_redraw()

        self.run_worker(run_operation())

    async def _monitor_run(self, run: AnyRun) -> None:
        """Wait until `run` is accepted. If it is local, also show the exception that fails it."""
        state = self.state  # The user may open another conversation before the run ends.
        await run.accepted()
        if not isinstance(run, Run):
            return
        try:
            # Iterate, because `await run` would abort the run when the app cancels this worker.
            async for _ in run:
                pass
        except Exception as error:
            state.add_failure(format_error(error))  # It has more detail than the logged failure.

    async def _resume_interrupted_run(self, conversation: AnyConversation) -> None:
        # The process that executed the run may have exited.
        if await get_status(conversation) == "running":
            await self._monitor_run(conversation.resume())

    def _get_tenant_filter(self) -> dict[str, Any]:
        """Return the arguments that keep to the open handle's tenant. A gateway applies its own."""
        if isinstance(self.conversation, Conversation):
            return {"tenant": self.conversation.tenant}
        return {}

    async def _show_conversation_picker(self) -> None:
        tenant_filter = self._get_tenant_filter()
        conversations = await self.agent.conversations(
            limit=_MAX_LISTED_CONVERSATIONS, **tenant_filter
        )
        if not conversations:
            self.state.add_entry(NoticeEntry("There is no earlier conversation."))
            return
        conversation_id = await self.app.push_screen_wait(ConversationPicker(conversations))
        if conversation_id:
            self.open(self.agent.conversation(conversation_id, **tenant_filter))

    async def _execute_slash_command(self, command: SlashCommand) -> None:
        state = self.state  # The user may open another conversation before the command ends.
        output = await execute_command(self.conversation, command, _BUILTIN_COMMANDS)
        state.add_entry(NoticeEntry(output, style=""))

    async def _load_command_menu(self) -> None:
        self._command_menu = build_menu(await self.conversation.commands(), _BUILTIN_COMMANDS)

    # The event subscription

    def _ensure_subscription(self) -> None:
        """Subscribe if the conversation has an id and no subscription is active."""
        if self.conversation.id and not self._is_subscribed:
            self._start_subscription()

    def _start_subscription(self) -> None:
        self._is_subscribed = True
        self.run_worker(self._consume_events(), group=_SUBSCRIPTION_WORKER_GROUP)

    async def _consume_events(self) -> None:
        state = self.state
        state.apply(TextReset())  # A new stream repeats the text of the reply in progress.
        try:
            async with aclosing(self.conversation.batches(state.seq)) as batches:
                async for batch in batches:
                    for event in batch:
                        state.apply(event)
                    self._schedule_redraw()
        except LaggingError:
            self._start_subscription()
        except ViewfinderError as error:
            state.add_entry(NoticeEntry(format_error(error), style="red"))
            self._is_subscribed = False
            self._schedule_redraw()

    # Drawing

    def _schedule_redraw(self) -> None:
        """Coalesce state changes into at most one redraw per `_REDRAW_INTERVAL`."""
        if self._redraw_timer is None:
            self._redraw_timer = self.set_timer(_REDRAW_INTERVAL, self._run_scheduled_redraw)

    def _run_scheduled_redraw(self) -> None:
        self._redraw_timer = None
        self._redraw_widgets()

    def _redraw_widgets(self, *, scroll_to_end: bool = False) -> None:
        state = self.state
        welcome = NoticeEntry(f"You are talking to {self.agent.name}. Type / for commands.")
        self.query_one(Transcript).show(state.entries or [welcome], follow=scroll_to_end)
        self.query_one(ContextGauge).show(state.context)

        # A "page" wait is answered by a browser tab, not by the user.
        waits = (wait for wait in state.pending.values() if wait.kind != "page")
        wait = next((wait for wait in waits if should_prompt(self.conversation, wait)), None)
        self.query_one(WaitPanel).show(wait)
        self.query_one(Composer).placeholder = _get_placeholder(state, wait)

        self._update_label("#queued", format_queue(state, self._partial_output))
        self._update_label("#sections > Static", format_sections(state))
        self.query_one("#sections").display = bool(state.sections)
        self._update_label("#status", format_status_line(self.agent.name, state), layout=False)
        self._redraw_command_menu()
        if state.status == "running":
            self._schedule_redraw()  # Animates the spinner.

    def _redraw_command_menu(self) -> None:
        """List the commands that match the input, and suggest the completion of the first."""
        composer = self.query_one(Composer)
        prefix, separator, _ = composer.text.partition(" ")
        matches = {
            usage: description
            for usage, description in self._command_menu.items()
            if prefix.startswith("/") and usage.startswith(prefix)
        }
        if matches and not separator:
            command_name = next(iter(matches)).partition(" ")[0]
            composer.suggestion = command_name.removeprefix(prefix)
        else:
            composer.suggestion = ""
        self._update_label("#menu", format_command_menu(matches))

    def _update_label(self, selector: str, text: Text, *, layout: bool = True) -> None:
        """Set the label's text if it has changed. With `layout`, that recomputes the layout."""
        label = self.query_one(selector, Static)
        label.display = bool(text)
        if label.content != text:
            label.update(text, layout=layout)


def _get_placeholder(state: ChatState, wait: Pending | None) -> str:
    if wait:
        return format_input_hint(wait)
    return "Type to steer" if state.status == "running" else "Message"


def _discard_overwritten_text(line: str) -> str:
    """Return the text after the last carriage return, with which a progress bar redraws."""
    return line.rpartition("\r")[2]
