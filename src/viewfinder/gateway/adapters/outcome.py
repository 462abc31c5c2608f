"""The final result of a turn, for protocols that do not stream."""

from contextlib import aclosing
from typing import Literal

from msgspec import Struct

from viewfinder.gateway.adapters.turn import Turn


# MCP clients receive this docstring in the tool's output schema, so models may read it.
class Outcome(Struct, frozen=True):
    """`text` is the last reply, or else says in fixed words why there is none."""

    conversation: str
    status: Literal["done", "waiting", "stopped", "aborted", "failed"]
    text: str


async def wait_for_outcome(turn: Turn, *, ignore_pauses: bool = False) -> Outcome:
    """Return the outcome when the turn's run finishes or, unless `ignore_pauses`, pauses."""
    conversation_id = turn.chat.id
    reply_text = ""
    pause_error = None
    async with aclosing(turn.iter_batches(ignore_pauses=ignore_pauses)) as batches:
        async for batch in batches:
            for event in batch:
                match event.type:
                    case "replied":
                        reply_text = event.message.text
                    case "run_paused":
                        pause_error = event.error
                    case "run_finished":
                        text = event.error.message if event.error else reply_text
                        return Outcome(conversation_id, event.status, text)
    if pause_error:
        return Outcome(conversation_id, "failed", pause_error.message)
    if waits := await turn.load_open_waits():
        wait_names = ", ".join(wait.name for wait in waits)
        text = f"{reply_text}\n\nA person has to answer first: {wait_names}.".strip()
        return Outcome(conversation_id, "waiting", text)
    return Outcome(conversation_id, "aborted", reply_text)
