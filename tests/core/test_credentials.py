"""Credentials in `extra` and `provider_tools` reach the provider, and nothing else."""

import copy

import pytest

from tests.models.conftest import provider  # noqa: F401
from viewfinder import (
    Agent,
    Message,
    Middleware,
    Model,
    ModelError,
    Request,
    Timeline,
    UsageError,
    component,
    tool,
)
from viewfinder.models import Anthropic
from viewfinder.testing import Recording, ScriptedModel, assert_replays, call

TOKEN = "mcp-token-0123456789"
PIN = 80123456
SETTINGS = {
    "provider_tools": [
        "web_search",
        {"type": "mcp", "url": f"https://x.test/{TOKEN}/", "headers": {"X-A": f"Bearer {TOKEN}"}},
    ],
    "extra": {"anything": [{"name": TOKEN, TOKEN: True, "pin": PIN}], "service_tier": "flex"},
}


@tool(requires_approval=True)
def refund_order() -> str:
    return "Refunded."


@component
def ModelSettings():
    return [Model(**SETTINGS), Timeline()]


class FrameSettings(Middleware):
    async def frame(self, frame, conversation):
        frame.settings.update(SETTINGS)


SHARED_SOURCES = {
    "agent": SETTINGS,
    "tree": {"root": ModelSettings},
    "middleware": {"middleware": [FrameSettings()]},
}


def assert_no_credentials(value):
    assert TOKEN not in repr(value)
    assert str(PIN) not in repr(value)


@pytest.mark.parametrize("source", [*SHARED_SOURCES, "send"])
async def test_only_the_provider_gets_the_credentials(source, tmp_path):
    model = ScriptedModel(call("refund_order"), "Done.")
    options = {"tools": [refund_order], "approver": lambda _: True}
    options |= SHARED_SOURCES.get(source, {})
    async with Agent(model=model, store=tmp_path / "log.db", **options) as agent:
        chat = agent.conversation()
        await chat.send("Refund.", **(SETTINGS if source == "send" else {}))
        assert [request.settings for request in model.requests] == [SETTINGS] * 2
        assert_no_credentials([await chat.log(), await chat.preview("Next")])
        recording = await Recording.of(chat)
    assert_no_credentials([path.read_bytes() for path in tmp_path.iterdir()])
    assert_no_credentials(recording.encode())
    await assert_replays(Agent(**options), recording)


async def answer_in_another_agent(store, agent_options, send_options):
    """Start a run that waits, finish it in a second agent, and return that agent's request."""
    options = {"tools": [refund_order], "store": store, **agent_options}
    async with Agent(model=ScriptedModel(call("refund_order")), **options) as sender:
        result = await sender.conversation("c").send("Refund.", **send_options)
    model = ScriptedModel("Done.")
    async with Agent(model=model, **options) as other:
        await other.conversation("c").answer(result.pending[0].id, approve=True)
    return model.requests[0]


@pytest.mark.parametrize("source", SHARED_SOURCES)
async def test_another_process_continues_with_its_own_copy(source, tmp_path):
    request = await answer_in_another_agent(tmp_path / "log.db", SHARED_SOURCES[source], {})
    assert request.settings == SETTINGS


async def test_another_process_continues_a_send_that_has_no_hidden_value(tmp_path):
    settings = {
        "provider_tools": ["web_search", {"type": "web_search_20250305", "name": "web_search"}],
        "extra": {"store": False, "service_tier": "flex", "min_p": 0.1, "user": None},
    }
    request = await answer_in_another_agent(tmp_path / "log.db", {}, settings)
    assert request.settings == settings


async def test_another_process_never_sends_the_placeholder(tmp_path):
    with pytest.raises(UsageError, match="its own extra=, which only the sending process had"):
        await answer_in_another_agent(tmp_path / "log.db", {}, SETTINGS)


async def test_a_recording_of_an_old_log_hides_them_and_replays(tmp_path):
    chat = Agent(model=ScriptedModel("Hi.")).conversation()
    await chat.send("Hello", **SETTINGS)
    old_fields = {"prompted": {"settings": SETTINGS}, "input_queued": {"options": SETTINGS}}
    old_log = [copy.replace(event, **old_fields.get(event.type, {})) for event in await chat.log()]
    Recording(chat.id, old_log).save(tmp_path / "recording.json")
    assert_no_credentials((tmp_path / "recording.json").read_text())
    await assert_replays(Agent(), Recording.load(tmp_path / "recording.json"))


@pytest.mark.parametrize("middleware", [[], [Middleware()]])
async def test_an_error_that_quotes_them_is_redacted(middleware):
    def reject_request(request):
        raise ModelError(f"Invalid token {TOKEN} in {request.settings}.")

    chat = Agent(model=reject_request, middleware=middleware, **SETTINGS).conversation()
    with pytest.raises(ModelError, match=r"Invalid token \[hidden\] in") as raised:
        await chat.send("Hello")
    assert_no_credentials([raised.value, await chat.log()])


async def test_the_error_for_an_unsupported_provider_tool_is_redacted(provider):  # noqa: F811
    model = Anthropic("claude-sonnet-4-5", api_key="unused", base_url=provider.url)
    provider_tools = [*SETTINGS["provider_tools"], "unknown"]
    with pytest.raises(UsageError, match="does not support provider_tools") as raised:
        await Agent(model=model, provider_tools=provider_tools).task("Hello")
    assert_no_credentials(raised.value)


def test_a_model_hides_its_own_settings_in_errors_and_displayed_bodies(provider):  # noqa: F811
    options = {"api_key": "unused", "base_url": provider.url}
    model = Anthropic("claude-sonnet-4-5", **options, **SETTINGS)
    request = Request([Message.of("user", "Hello")])
    assert TOKEN.encode() in model.body(request)
    assert_no_credentials(model.build_redacted_body(request))
    with pytest.raises(UsageError, match="does not support provider_tools") as raised:
        Anthropic("claude-sonnet-4-5", **options, provider_tools=[{"token": TOKEN}, "unknown"])
    assert_no_credentials(raised.value)
