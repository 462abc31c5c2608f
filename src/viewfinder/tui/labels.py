"""Formats the text labels of the chat screen."""

import time
from collections.abc import Mapping

from rich.text import Text

from viewfinder.tui.entries import create_safe_text
from viewfinder.tui.state import ChatState
from viewfinder.tui.text import truncate_line
from viewfinder.tui.waits import format_pending_call

_SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SPINNER_FRAMES_PER_SECOND = 10


def format_status_line(agent_name: str, state: ChatState) -> Text:
    """Return the run's activity, or `agent_name` when idle, followed by the available keys."""
    match state.status:
        case "running":
            frame_number = int(time.monotonic() * _SPINNER_FRAMES_PER_SECOND)
            spinner = _SPINNER_FRAMES[frame_number % len(_SPINNER_FRAMES)]
            status = create_safe_text(f"{spinner} {state.activity}", "blue")
            key_hints = "Esc abort"
        case "waiting":
            status = Text("Waiting", "yellow")
            key_hints = "Esc abort"
        case _:
            status = create_safe_text(agent_name, "blue")
            key_hints = "Ctrl+R resume · Ctrl+N new · Ctrl+C quit"
    return Text.assemble(status, (f"   {key_hints}", "dim"))


def format_sections(state: ChatState) -> Text:
    """Return the title and the text of each section in `state`."""
    return Text("\n\n").join(
        Text.assemble(
            create_safe_text(f"{section['title'] or section_id}\n", "bold blue"),
            create_safe_text(section["text"]),
        )
        for section_id, section in state.sections.items()
    )


def format_queue(state: ChatState, partial_output: str) -> Text:
    """Return `partial_output`, an unterminated printed line, the pending calls and the queue."""
    lines = [truncate_line(partial_output)]
    lines += [format_pending_call(wait) for wait in state.pending.values() if wait.detached]
    for messages in state.queued.values():
        lines += [
            f"↳ {truncate_line(message.text)}" for message in messages if message.role == "user"
        ]
    return create_safe_text("\n".join(filter(None, lines)), "dim")


def format_command_menu(menu: Mapping[str, str]) -> Text:
    """Return one row for each usage and description in `menu`."""
    usage_width = max(map(len, menu), default=0)
    return Text("\n").join(
        Text.assemble(
            create_safe_text(f"{usage:{usage_width}}  ", "cyan"),
            create_safe_text(description, "dim"),
        )
        for usage, description in menu.items()
    )
