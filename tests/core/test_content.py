"""Media and formatting nodes in prompts and in tool results."""

import base64

import pytest

from tests.support import create_scripted_chat, get_tool_results
from viewfinder import (
    Agent,
    Audio,
    Bold,
    Code,
    Document,
    Image,
    Json,
    List,
    Paragraph,
    Table,
    Tag,
    UsageError,
    Video,
    tool,
)
from viewfinder.models import Gemini, OpenAIChat
from viewfinder.testing import ScriptedModel, call

VIDEO_BYTES = b"\x00\x00\x00\x18ftypmp42"
URL = "https://example.com/clip.mp4?size=small"


@pytest.mark.parametrize("source", ["path", "bytes", "url"])
@pytest.mark.parametrize("location", ["prompt", "result"])
async def test_a_video_is_stored_and_sent_to_providers_that_accept_it(
    store, tmp_path, source, location
):
    path = tmp_path / "CLIP.MP4"
    path.write_bytes(VIDEO_BYTES)
    video = Video({"path": path, "bytes": VIDEO_BYTES, "url": URL}[source], name="clip.mp4")
    steps = [call("record_video"), "OK."] if location == "result" else ["OK."]
    chat, _ = create_scripted_chat(
        None, *steps, tools=[tool(lambda: video, name="record_video")], store=store
    )
    await chat.send(["Look.", video] if location == "prompt" else "Record it.")

    model = ScriptedModel("OK.")
    await Agent(model=model, store=store).task("Again.", conversation=chat.id)
    assert [part for message in model.requests[0].messages for part in message.media] == [video]
    expected = URL.encode() if source == "url" else base64.b64encode(VIDEO_BYTES)
    for model_class, field in [(Gemini, b'"video/mp4"'), (OpenAIChat, b'"video_url"')]:
        body = model_class("model").body(model.requests[0])
        assert expected in body
        assert field in body


def test_the_media_kind_determines_the_type_of_an_ambiguous_container():
    assert Audio(VIDEO_BYTES, name="voice.webm").media_type == "audio/webm"
    assert Video(VIDEO_BYTES, name="clip.webm").media_type == "video/webm"
    with pytest.raises(UsageError, match="text/plain"):
        Document(b"a: 1", name="settings.unknown")


async def test_formatting_nodes_are_markdown_in_a_prompt():
    chat, model = create_scripted_chat(None, "OK.")
    await chat.send(["Fix this:", Code("a < b", "py"), Json({"a": 1}), "Thanks."])
    assert model.requests[0].messages[0].text == (
        'Fix this:\n```py\na < b\n```\n\n```json\n{"a": 1}\n```\nThanks.'
    )
    with pytest.raises(UsageError, match="need a tree"):
        chat.send(Tag("email", "Hi"))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Code("x"), "```\nx\n```"),
        (Table([{"a": Bold("b")}]), "| a |\n| --- |\n| **b** |"),
        (Paragraph("Sum: ", 3, None, False), "Sum: 3"),
        (["Found:", List(["a", List([1])]), Image(b"x", "image/png")], "Found:\n- a\n  - 1"),
    ],
)
async def test_formatting_nodes_are_markdown_in_a_result(value, text):
    chat, _ = create_scripted_chat(
        None, call("show"), "OK.", tools=[tool(lambda: value, name="show")]
    )
    await chat.send("Go.")
    assert await get_tool_results(chat) == [text]
