"""Splitting a streamed reply into Markdown blocks."""

import random
import re

import pytest

from viewfinder.events import TextDelta
from viewfinder.tui import ChatState

NUMBERS = range(3000)
REPLIES_BY_KIND = {
    "paragraphs": "".join(f"Word w{number}.\n\n" for number in NUMBERS),
    "list": "".join(f"- w{number}\n" for number in NUMBERS),
    "nested": "- top\n" + "".join(f"  - w{number}\n" for number in NUMBERS),
    "code": "```python\n" + "".join(f"w{number} = 1\n\n" for number in NUMBERS) + "```\n",
    "table": "| a | b |\n|---|---|\n" + "".join(f"| w{number} | x |\n" for number in NUMBERS),
    "one line": " ".join(f"w{number}" for number in NUMBERS),
}


def stream_into_blocks(text):
    """Stream `text` in deltas of random length, and return the text of each resulting block."""
    state = ChatState()
    generator = random.Random(0)
    start = 0
    while start < len(text):
        stop = start + generator.randint(1, 200)
        state.apply(TextDelta(text[start:stop]))
        entries = state.entries  # Reading them after each delta makes the splitting incremental.
        start = stop
    return [entry.text for entry in entries]


@pytest.mark.parametrize("kind", REPLIES_BY_KIND)
def test_long_reply_is_split_into_small_blocks_without_losing_text(kind):
    blocks = stream_into_blocks(REPLIES_BY_KIND[kind])
    assert max(map(len, blocks)) < 10_000
    assert re.findall(r"w(\d+)", " ".join(blocks)) == [str(number) for number in NUMBERS]


@pytest.mark.parametrize(
    ("kind", "header"), [("code", "```python\n"), ("table", "| a | b |\n|---")]
)
def test_split_code_block_or_table_repeats_its_header(kind, header):
    assert all(block.startswith(header) for block in stream_into_blocks(REPLIES_BY_KIND[kind]))


def test_blank_line_does_not_split_a_code_block_or_a_list():
    blocks = ["````md\n```\n\ntext\n```\n````\n\n", "Steps:\n\n1. a\n\n   more\n\n1. b\n\n", "End"]
    assert stream_into_blocks("".join(blocks)) == blocks
