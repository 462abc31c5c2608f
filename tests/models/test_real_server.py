"""A real model runs a tool loop through each provider API that llama.cpp implements."""

import pytest

from viewfinder import Agent, Image, ModelError
from viewfinder.models import Anthropic, LocalModel, OpenAIChat, OpenAIResponses

pytestmark = pytest.mark.downloads


@pytest.mark.parametrize(
    ("model_class", "path"), [(OpenAIChat, "/v1"), (OpenAIResponses, "/v1"), (Anthropic, "")]
)
async def test_agent_calls_a_tool_and_uses_its_result(model_class, path):
    server = await LocalModel().server()
    model = model_class(
        "local", base_url=server.url + path, api_key=server.api_key, temperature=0, max_tokens=80
    )
    requested_cities = []

    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        requested_cities.append(city)
        return "It is 17 degrees."

    async with Agent(model=model, tools=[get_weather]) as agent:
        run = agent.conversation().send("What is the weather in Paris?")
        event_types = [event.type async for event in run]
        result = await run
    assert "retrying" not in event_types
    assert requested_cities == ["Paris"]
    assert "17" in result.text
    assert result.usage.input_tokens > result.usage.output_tokens > 0


async def test_conversation_continues_after_an_unsupported_image():
    async with Agent(model=LocalModel(max_tokens=8)) as agent:
        conversation = agent.conversation()
        with pytest.raises(ModelError, match="image") as raised:
            await conversation.send(["What is this?", Image(b"png", "image/png")])
        assert not raised.value.retryable
        assert (await conversation.send("Never mind. Say hello.")).text
