"""The tools and sections that `MCP` renders for the model."""

import os
import re
import signal

import pytest

from tests.mcp_client.support import (
    STDIO_COMMAND,
    HTTPServerProcess,
    create_agent,
    get_tool_specs,
    run_calls,
)
from tests.support import create_root, get_tool_results
from tests.waiting import wait_until
from viewfinder import Agent, Media, use_state
from viewfinder.kit.mcp import MCP
from viewfinder.kit.permissions import Permissions
from viewfinder.testing import ScriptedModel, call


@pytest.fixture(params=["stdio", "stdio legacy", "http", "http legacy", "sse legacy"])
def server_source(request):
    """The `source` argument of `MCP`, for each transport and protocol version."""
    transport, *flags = request.param.split()
    if transport == "stdio":
        yield STDIO_COMMAND + flags
    else:
        with HTTPServerProcess(transport, is_legacy="legacy" in flags) as server:
            yield {"mcpServers": {"": {"url": server.url, "type": transport}}}


async def test_calls_progress_and_list_changes_work_on_each_transport(server_source):
    async def is_new_tool_offered():
        return "between_runs" in await get_tool_specs(agent)

    async with create_agent(MCP(server_source)) as agent:
        events = []
        agent.subscribe(lambda _, event: events.append(event))
        calls = [
            call("add_numbers", a=1, b=2),
            call("count_steps"),
            call("replace_tool", old_name="add_numbers", new_name="during_run"),
            call("during_run"),
        ]
        assert await run_calls(agent, *calls) == ["3", "counted", "replaced", "new"]
        assert "add_numbers" not in [spec.name for spec in agent.model.requests[-1].tools]
        progress = [(event.text, event.data) for event in events if event.type == "tool_progress"]
        assert progress[0] == ("step 1", {"progress": 1, "total": 2})

        deferred = call("replace_tool_on_signal", old_name="during_run", new_name="between_runs")
        [pid] = await run_calls(agent, deferred)
        os.kill(int(pid), signal.SIGUSR1)
        await wait_until(is_new_tool_offered)


async def test_tool_names_are_valid_unique_and_map_to_the_right_tools(server_url):
    async with create_agent(MCP(server_url, only=["docs*", "9*"])) as agent:
        names = list(await get_tool_specs(agent))
        assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name) for name in names)
        results = await run_calls(agent, *map(call, names))
        assert sorted(results) == ["9" + "x" * 100, "docs.find", "docs_find"]


async def test_servers_with_similar_names_get_distinct_tool_names(server_url):
    config = {"mcpServers": {name: {"url": server_url} for name in ("a", "a_", "a b", "a.b")}}
    async with create_agent(MCP(config, only=["add_numbers"])) as agent:
        names = list(await get_tool_specs(agent))
        assert len(names) == 4 and "a__add_numbers" in names


async def test_schema_definitions_are_kept_and_arguments_are_validated_locally(server_url):
    async with create_agent(MCP(server_url)) as agent:
        tools = await get_tool_specs(agent)
        assert set(tools["ship_order"].parameters["$defs"]) == {"Address", "Order"}
        assert "invalid_schema" not in tools
        valid, invalid = (call("ship_order", order={"to": {"city": city}}) for city in ("Oslo", 1))
        assert await run_calls(agent, valid, invalid) == [
            "Oslo",
            'Not run: the arguments are invalid. order.to.city: 1 is not of type "string"',
        ]


async def test_error_results_and_media_are_converted(server_url):
    async with create_agent(MCP(server_url)) as agent:
        error_text, notes = await run_calls(agent, call("return_error"), call("get_media"))
        assert error_text == "Out of stock."
        assert "An image was left out" in notes and "audio/wav was left out" in notes
        messages = agent.model.requests[-1].messages
        error_result, media_result = (message for message in messages if message.role == "tool")
        assert error_result.is_error and not media_result.is_error
        media_types = [part.media_type for part in media_result.parts if isinstance(part, Media)]
        assert media_types == ["image/png"]


async def test_the_model_lists_and_reads_resources(server_url):
    async with create_agent(MCP(server_url, name="shop")) as agent:
        listed, read, missing = await run_calls(
            agent,
            call("shop__list_resources"),
            call("shop__read_resource", uri="shop://item/7"),
            call("shop__read_resource", uri="shop://nothing"),
        )
    assert "shop://note: The note" in listed and "shop://item/{id}" in listed
    assert read == "item 7"
    assert missing.startswith("The MCP server 'shop' failed")


async def test_a_rendered_resource_is_reread_each_tick_and_instructions_are_opt_in(server_url):
    def get_prompt_text(request):
        texts = [message.text for message in request.messages if message.role != "tool"]
        return " ".join(texts) + str(request.system)

    with HTTPServerProcess("http") as server:
        element = MCP(
            server.url, resources=["shop://note"], instructions=True, requires_approval=False
        )
        async with create_agent(element) as agent:
            await run_calls(agent, call("erase_note"))
    before, after = map(get_prompt_text, agent.model.requests)
    assert "first" in before and "euros" in before and "erased" not in before
    assert "erased" in after
    async with create_agent(MCP(server_url)) as agent:
        await run_calls(agent, call("get_pid"))
        assert "euros" not in get_prompt_text(agent.model.requests[0])


@pytest.mark.parametrize(
    ("options", "tool_name", "expected_status"),
    [
        ({}, "erase_note", "waiting"),
        ({}, "get_status", "done"),
        ({"requires_approval": True}, "get_status", "waiting"),
        ({"requires_approval": True, "trust_hints": True}, "get_status", "waiting"),
        ({"requires_approval": ["get_st*"]}, "get_status", "waiting"),
        ({"requires_approval": ["Get_Status"]}, "get_status", "waiting"),
        ({"requires_approval": "erase_note, get_status"}, "get_status", "waiting"),
        ({"requires_approval": ["erase_note"]}, "get_status", "done"),
        ({"name": "a", "requires_approval": ["a__get_status"]}, "a__get_status", "waiting"),
    ],
)
async def test_approval_depends_on_the_option_and_the_destructive_hint(
    server_url, options, tool_name, expected_status
):
    async with create_agent(MCP(server_url, **options)) as agent:
        agent.model.add(call(tool_name), "Done.")
        assert (await agent.conversation().send("Go.")).status == expected_status


@pytest.mark.parametrize("trust_hints", [False, True])
async def test_plan_mode_allows_a_read_only_tool_only_with_trust_hints(server_url, trust_hints):
    async with create_agent(
        MCP(server_url, trust_hints=trust_hints), policy=Permissions("plan")
    ) as agent:
        assert (await run_calls(agent, call("get_status")) == ["healthy"]) == trust_hints


async def test_tools_are_removed_when_the_element_is_unmounted(server_url):
    def Shop():
        is_open = use_state("open", True)

        def close_shop() -> None:
            is_open.set(False)

        return [close_shop, is_open.value and MCP(server_url, only=["add_numbers"])]

    model = ScriptedModel(call("add_numbers", a=2, b=2), call("close_shop"), "Done.")
    async with Agent(create_root(Shop), model=model) as agent:
        chat = agent.conversation()
        await chat.send("Go.")
        assert (await get_tool_results(chat))[0] == "4"
    assert [spec.name for spec in model.requests[-1].tools] == ["close_shop"]
