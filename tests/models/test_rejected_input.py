"""Input that a provider rejects fails the run that sent it, and no later run."""

import pytest

from tests.models.provider import build_error_response, build_stream
from viewfinder import Agent, Audio, Image, Message, ModelError, Section, Timeline, component
from viewfinder.models import Anthropic, OpenAIChat, OpenAIResponses

AUDIO_MESSAGE = Message.of("user", Audio(b"sound", name="memo.mp3"))
IMAGE_MESSAGE = Message.of("user", Image(b"image", "image/png"))
OK_STREAM = build_stream(OpenAIChat, "OK.")


@component
def TimelineWithSection():
    return [Timeline(), Section("Monday", id="day")]


def create_conversation(model):
    return Agent(TimelineWithSection, model=model).conversation()


@pytest.mark.parametrize("model_class", [OpenAIResponses, Anthropic])
@pytest.mark.parametrize(
    "prompt", [AUDIO_MESSAGE, [AUDIO_MESSAGE, Message.of("user", "What is said?")]]
)
async def test_unsupported_media_fails_once_and_then_becomes_a_placeholder(
    provider, model_class, prompt, caplog
):
    conversation = create_conversation(provider.create_model(model_class))
    with pytest.raises(ModelError, match="cannot take audio/mpeg"):
        await conversation.send(prompt)
    assert (await conversation.send("Never mind.")).text == "OK."
    assert b"memo.mp3 (audio/mpeg) is left out" in provider.raw_bodies[0]
    assert "cannot take audio/mpeg" in caplog.text


async def test_unsupported_media_is_detected_before_a_trailing_section(provider):
    messages = [AUDIO_MESSAGE, "Well?", Message.of("context", "Monday")]
    with pytest.raises(ModelError, match="cannot take audio/mpeg"):
        await provider.create_model(Anthropic).generate(messages)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Invalid image."),
        (400, "messages[0].content must be a string"),
        (404, "No endpoints found that support image input"),
    ],
)
async def test_media_that_the_server_rejects_is_omitted_from_later_runs(provider, status, message):
    rejection = build_error_response(status, message)
    model = provider.create_model(OpenAIChat, rejection, rejection, OK_STREAM)
    conversation = create_conversation(model)
    with pytest.raises(ModelError, match=str(status)):
        await conversation.send([IMAGE_MESSAGE, Message.of("user", "What is this?")])
    assert len(provider.raw_bodies) == 1
    assert (await conversation.send("Never mind.")).text == "OK."
    assert b"image_url" not in provider.raw_bodies[-1]
    assert b"is left out" in provider.raw_bodies[-1]


async def test_message_that_a_content_filter_rejects_is_omitted_from_later_runs(provider):
    message = "The prompt triggered Azure OpenAI's content management policy."
    rejection = build_error_response(400, message, code="content_filter")
    script = [rejection, rejection, OK_STREAM, rejection, OK_STREAM]
    conversation = create_conversation(provider.create_model(OpenAIChat, *script))
    with pytest.raises(ModelError, match="policy"):
        await conversation.send("Something rude.")
    for text in ("Sorry.", "Hello."):
        assert (await conversation.send(text)).text == "OK."
        assert b"rude" not in provider.raw_bodies[-1]
        assert b"Sorry." in provider.raw_bodies[-1]
