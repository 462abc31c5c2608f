"""Suggestions and sources that hooks and tools attach to a reply. The model does not see them."""

from string.templatelib import Template

from viewfinder import Conversation, Source

SUGGESTIONS_RECORD = "suggestions"
SOURCES_RECORD = "sources"


async def suggest(chat: Conversation, *replies: str | Template) -> None:
    """Offer suggested replies, which clients show as buttons until the user's next message.

    Args:
        chat: The conversation to record the suggestions in.
        *replies: The text of each suggestion. With none, the current suggestions are cleared.
    """
    await chat.record(SUGGESTIONS_RECORD, replies)


async def cite(chat: Conversation, *sources: Source) -> None:
    """Attach sources to the latest reply from a hook. A tool uses `ToolContext.cite` instead.

    Args:
        chat: The conversation that contains the reply.
        *sources: The sources to add to those that the reply already has.
    """
    await chat.record(SOURCES_RECORD, sources)
