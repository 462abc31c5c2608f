"""The `render` subcommand: prints each part of the request that the tree renders."""

import json
from collections import Counter
from contextlib import aclosing

from rich.console import Console
from rich.table import Table
from rich.text import Text

from viewfinder import Agent, Message, RequestPart, RequestView, ToolSpec, to_json
from viewfinder.cli.selection import ConversationSelector
from viewfinder.tui import format_call, printable

_BAR_WIDTH = 24


async def print_request(
    agent: Agent, selector: ConversationSelector, prompt: str, *, as_json: bool
) -> None:
    """Print the request that sending `prompt` would produce, without calling the model.

    Args:
        agent: The agent, which is closed afterwards.
        selector: Selects the conversation to render.
        prompt: The next user message, or "" for none.
        as_json: Whether to print one JSON object instead of text and a table.
    """
    async with aclosing(agent):
        conversation = await selector.select_local_conversation(agent)
        view = await conversation.preview(prompt or ())
    if as_json:
        _print_as_json(view)
    else:
        _print_as_text(view)


def _print_as_json(view: RequestView) -> None:
    parts = [
        {
            "kind": _get_part_label(part),
            "source": part.source,
            "estimated_tokens": part.tokens,
            "text": _format_part(part),
        }
        for part in view.parts
    ]
    summary = {
        "model": view.model,
        "settings": to_json(view.request.settings),
        "estimated_tokens": sum(part.tokens for part in view.parts),
        "parts": parts,
    }
    print(json.dumps(summary))


def _print_as_text(view: RequestView) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    for part in view.parts:
        heading = Text.assemble(
            (_get_part_label(part), "bold cyan"),
            f"  {printable(part.source)}  ",
            (f"~{part.tokens:,} tokens", "dim"),
        )
        console.print(heading, soft_wrap=True)
        print(printable(_format_part(part)), end="\n\n", flush=True)
    console.print(_build_token_table(view))


def _get_part_label(part: RequestPart) -> str:
    """Return the role of a message, and the kind of any other part."""
    if part.kind == "message" and isinstance(part.content, Message):
        return "result" if part.content.role == "tool" else part.content.role
    return part.kind


def _format_part(part: RequestPart) -> str:
    match part.content:
        case ToolSpec() as tool:
            schema = json.dumps(tool.parameters, ensure_ascii=False)
            return f"{tool.name}: {tool.description}\n{schema}"
        case Message() as message:
            attachments = [f"[{media.media_type} {media.name or ''}]" for media in message.media]
            calls = [
                format_call(call.name, call.arguments, width=None) for call in message.tool_calls
            ]
            return "\n".join(filter(None, [message.text, *attachments, *calls]))
        case system_text:
            return str(system_text)


def _build_token_table(view: RequestView) -> Table:
    """Return a table of estimated tokens by component, in descending order."""
    tokens_by_source: Counter[str] = Counter()
    for part in view.parts:
        tokens_by_source[part.source] += part.tokens
    total_tokens = tokens_by_source.total()

    table = Table(box=None, pad_edge=False, show_footer=True)
    total_label = Text(printable(f"Total for {view.model or 'no model'}"))
    table.add_column("Component", footer=total_label, overflow="fold")
    table.add_column("Tokens (estimated)", footer=f"{total_tokens:,}", justify="right")
    table.add_column("Share", justify="right")
    table.add_column(style="cyan")
    for source, token_count in tokens_by_source.most_common():
        fraction = token_count / (total_tokens or 1)
        bar = "━" * round(fraction * _BAR_WIDTH)
        table.add_row(Text(printable(source)), f"{token_count:,}", f"{fraction:.0%}", bar)
    return table
