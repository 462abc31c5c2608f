"""A timeline that shortens old turns and keeps the recent ones whole."""

import textwrap

from viewfinder import Agent, History, Message, Timeline

MIN_RECENT_MESSAGES = 10
MAX_TEXT_LENGTH = 80


def shorten_message(message: Message) -> Message:
    if len(message.text) <= MAX_TEXT_LENGTH or message.tool_calls:
        return message
    text = textwrap.shorten(message.text[:200], MAX_TEXT_LENGTH, placeholder="…")
    return Message.of(message.role, text, call_id=message.call_id, name=message.name)


def render_short_history(history: History):
    # The boundary moves ten messages at a time, so most ticks keep the cached prefix.
    boundary = max(0, len(history.messages) // MIN_RECENT_MESSAGES - 1) * MIN_RECENT_MESSAGES
    old_messages = [shorten_message(message) for message in history.messages[:boundary]]
    return [old_messages, history.messages[boundary:], history.pending]


agent = Agent(Timeline(render=render_short_history), model="local")
