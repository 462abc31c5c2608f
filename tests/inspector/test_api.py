"""The inspector's JSON API and its server."""

import httpx
import msgspec
import pytest

from tests.inspector.shop import Clock, Shop
from tests.models.provider import API_KEY, build_stream
from tests.stores.postgres import postgres_url  # noqa: F401
from viewfinder import (
    Agent,
    Compaction,
    ModelError,
    Section,
    System,
    Timeline,
    Usage,
    UsageError,
    component,
    use_tick,
)
from viewfinder.inspector import diff_lines, serve_inspector
from viewfinder.models import Fallback, OpenAIChat, cost
from viewfinder.testing import Say, ScriptedModel, call

GET_PATHS = ["conversations", "feedback", "outline", "tick", "parts", "body", "file", "recording"]
CSRF_HEADERS = {"x-viewfinder-inspector": "1"}


async def get_json(client, path, **params):
    response = await client.get(path, params=params)
    assert response.status_code == 200, response.text
    return response.json()


# Provider bodies


@pytest.mark.parametrize("source", ["store", "agent"])
async def test_rebuilt_bodies_equal_those_that_the_provider_received(
    client_factory, provider, model_class, tmp_path, source
):
    store_path = tmp_path / "log.db"
    tool_call_stream = build_stream(
        model_class, "On it.", call=("c1", "add_item", '{"item": "té"}'), signature="sig"
    )
    # The model's own settings are not logged, so only the agent can reproduce them.
    model_settings = {"max_tokens": 900} if source == "agent" else {}
    # Each script runs on a new agent, as after a restart.
    for script in [[tool_call_stream, build_stream(model_class, "Done.")], []]:
        model = provider.create_model(model_class, *script, **model_settings)
        async with Agent(Shop, model=model, store=store_path) as agent:
            await agent.conversation("c").send("Tea")

    client = client_factory(agent if source == "agent" else store_path)
    responses = [await client.get("body", params={"id": "c", "tick": tick}) for tick in (1, 2, 3)]
    assert [response.content for response in responses] == provider.raw_bodies
    assert API_KEY not in (await client.get("recording", params={"id": "c"})).text
    await agent.aclose()


async def test_body_is_built_by_the_fallback_model_that_replied(client_factory, provider):
    first_model = provider.create_model(OpenAIChat, name="first")
    second_model = provider.create_model(
        OpenAIChat, (500, {}, {}), build_stream(OpenAIChat, "Hi."), name="second", seed=7
    )
    async with Agent(model=Fallback(first_model, second_model)) as agent:
        await agent.conversation("c").send("Hi")
        assert await get_json(client_factory(agent), "body", id="c", tick=1) == provider.bodies[1]


async def test_body_is_rebuilt_for_a_request_that_the_provider_rejected(client_factory, provider):
    model = provider.create_model(OpenAIChat, build_stream(OpenAIChat, "Hi."), (400, {}, {}))
    async with Agent(model=model) as agent:
        await agent.conversation("c").send("Hi")
        with pytest.raises(ModelError):
            await agent.conversation("c").send("Again")
        client = client_factory(agent.store)
        assert await get_json(client, "body", id="c", tick=2) == provider.bodies[1]


async def test_body_hides_credentials_in_the_settings_of_the_model(client_factory, provider):
    extra = {"authorization_token": "SECRET-TOKEN"}
    model = provider.create_model(OpenAIChat, build_stream(OpenAIChat, "Hi."), extra=extra)
    async with Agent(model=model) as agent:
        await agent.conversation("c").send("Hi")
        body = await get_json(client_factory(agent), "body", id="c", tick=1)
    assert provider.bodies[0]["authorization_token"] == "SECRET-TOKEN"
    assert body["authorization_token"] != "SECRET-TOKEN"


# Ticks


async def test_request_is_rebuilt_for_any_tick_of_a_long_compacted_log(client_factory):
    async def summarize_history(messages, previous):
        return "So far: tea."

    steps = [call("add_item", item="tea"), "Done. " * 40] * 150
    model = ScriptedModel(*steps, context_window=8000)
    agent = Agent(Shop, model=model, compaction=Compaction(summarize=summarize_history))
    client = client_factory(agent)
    for index in range(150):
        await agent.conversation("c").send(f"Order {index}")
        if index % 40 == 0:  # Makes the inspector read the log incrementally.
            await get_json(client, "outline", id="c")

    outline = await get_json(client, "outline", id="c")
    compacted_ticks = [tick for tick in outline["ticks"] if tick.get("compacted")]
    assert compacted_ticks
    assert all("blame" in tick for tick in compacted_ticks)
    for tick_number in [*range(300, 0, -7), compacted_ticks[0]["number"], 1]:
        parts = await get_json(client, "parts", id="c", tick=tick_number, stop=10_000, count=10_000)
        messages = [part["content"] for part in parts if part["kind"] not in ("tool", "system")]
        expected_messages = model.requests[tick_number - 1].messages
        assert messages == msgspec.json.decode(msgspec.json.encode(expected_messages))


async def test_diff_pairs_changed_parts_and_counts_invalidated_tokens(client_factory):
    model = ScriptedModel(call("add_item", item="tea"), "Done.")
    agent = Agent(Shop(has_clock=True), model=model)
    await agent.conversation("c").send("Tea")

    detail = await get_json(client_factory(agent), "tick", id="c", tick=2)
    difference = detail["difference"]
    assert [(change["what"], change["part"]["source"]) for change in difference["parts"]] == [
        ("changed", "Shop > Clock"),
        ("added", "Shop > Timeline"),
        ("added", "Shop > Timeline"),
        ("changed", "Shop > Cart"),
    ]
    assert difference["state"]["cart"]["new"] == ["tea"]
    assert difference["kept"] > 0
    assert difference["lost"] > 0


def test_line_diff_has_only_the_changed_line_and_its_context():
    old_text = "\n".join(map(str, range(50_000)))
    lines = diff_lines(old_text, old_text.replace("\n25000\n", "\nnew\n"))
    assert lines == [" 24998", " 24999", "-25000", "+new", " 25001", " 25002"]


async def test_cache_break_of_an_unmounted_component_has_its_file(client_factory):
    @component
    def Root():
        return [System("Hi."), use_tick().number == 1 and Clock("UTC"), Timeline()]

    agent = Agent(Root, model=ScriptedModel(call("unknown_tool"), "Done."))
    await agent.conversation("c").send("Go")

    outline = await get_json(client_factory(agent), "outline", id="c")
    blame = outline["ticks"][1]["blame"]
    assert blame["source"] == "Root > Clock"
    assert blame["file"].endswith("shop.py")


async def test_share_costs_sum_to_the_input_cost_and_reflect_caching(client_factory):
    @component
    def Root():
        return [System("a" * 4000), Section("b" * 4000, id="b"), Timeline()]

    usage = Usage(input_tokens=3000, output_tokens=50, cache_read_tokens=1400)
    model = ScriptedModel(Say("Done.", usage=usage))
    model.name = "openai:gpt-5"
    agent = Agent(Root, model=model)
    await agent.conversation("c").send("Go")

    detail = await get_json(client_factory(agent), "tick", id="c", tick=1)
    system_cost, section_cost, user_cost = [share["cost"] for share in detail["shares"]]
    expected_cost = cost(model.name, Usage(input_tokens=3000, cache_read_tokens=1400))
    assert system_cost + section_cost + user_cost == pytest.approx(expected_cost)
    assert system_cost < section_cost / 4


async def test_failed_model_call_is_a_tick_without_a_reply(client_factory):
    agent = Agent(model=ScriptedModel(ModelError("Overloaded.")))
    with pytest.raises(ModelError):
        await agent.conversation("c").send("Go")

    client = client_factory(agent)
    outline = await get_json(client, "outline", id="c")
    assert outline["ticks"][0]["spans"][0]["outcome"] == "no reply"
    assert outline["runs"][0]["failure"]["message"] == "Overloaded."
    detail = await get_json(client, "tick", id="c", tick=1)
    assert detail["reply"] is None


@pytest.mark.parametrize(("tick", "status_code"), [("0", 404), ("2", 404), ("x", 400), ("", 400)])
async def test_invalid_tick_returns_an_error_that_names_it(client_factory, tick, status_code):
    agent = Agent(model=ScriptedModel("Hello."))
    await agent.conversation("c").send("Hi")
    response = await client_factory(agent).get("tick", params={"id": "c", "tick": tick})
    assert response.status_code == status_code
    assert "tick" in response.json()["error"]


# Conversations


async def test_outline_is_incremental_and_resets_when_an_id_is_reused(client_factory, store):
    agent = Agent(model=ScriptedModel("One.", "Two.", "Three."), store=store)
    conversation = agent.conversation("c")
    client = client_factory(agent)
    await conversation.send("1")
    outline = await get_json(client, "outline", id="c")
    await conversation.send("2")
    update = await get_json(client, "outline", id="c", after=outline["seq"])
    assert [tick["number"] for tick in update["ticks"]] == [2]

    await conversation.delete()
    assert (await client.get("tick", params={"id": "c", "tick": 1})).status_code == 404
    await conversation.send("3")
    detail = await get_json(client, "tick", id="c", tick=1)
    assert "Three." in str(detail["reply"])
    await agent.aclose()


async def test_list_is_paginated_searchable_and_limited_to_the_given_agents(client_factory):
    agents = [Agent(name=name, model=ScriptedModel()) for name in ("one", "two")]
    await Agent(name="other", store=agents[0].store).conversation("hidden").create()
    for index in range(70):
        for agent in agents:
            await agent.conversation(f"c{index}", owner=f"user{index}").create()
    client = client_factory(agents)

    first_page = await get_json(client, "conversations")
    second_page = await get_json(client, "conversations", **first_page["more"])
    infos = first_page["items"] + second_page["items"]
    assert len({(info["agent"], info["id"]) for info in infos}) == 140
    assert second_page["more"] is None

    outline = await get_json(client, "outline", id="c1", agent="two")
    assert outline["info"]["agent"] == "two"
    assert (await client.get("outline", params={"id": "hidden"})).status_code == 404

    owner_matches = await get_json(client, "conversations", search="user3")
    assert len(owner_matches["items"]) == 2
    id_matches = await get_json(client, "conversations", search="c3")
    assert id_matches["items"][0]["id"] == "c3"


async def test_feedback_lists_only_the_latest_rating_and_ignores_forks(client_factory):
    agent = Agent()
    conversation = agent.conversation("c")
    client = client_factory(agent)
    for rating in ("positive", "negative"):
        await conversation.record("feedback", {"message": "m", "rating": rating, "by": "ana"})
        await conversation.fork()
        [item] = (await get_json(client, "feedback"))["items"]
        assert item["conversation"]["id"] == "c"
        assert item["report"]["data"]["rating"] == rating


async def test_postgres_conversation_can_be_read_and_forked(client_factory, postgres_url):  # noqa: F811
    async with Agent(model=ScriptedModel("Hello."), store=postgres_url) as agent:
        await agent.conversation("c").send("Hi")
    client = client_factory(postgres_url)

    response = await client.post("fork", params={"id": "c", "tick": 1}, headers=CSRF_HEADERS)
    fork_id = response.json()["id"]
    page = await get_json(client, "conversations")
    assert [info["id"] for info in page["items"]] == [fork_id, "c"]
    detail = await get_json(client, "tick", id=fork_id, tick=1)
    assert "Hello." in str(detail["reply"])


# The server


async def test_api_requires_the_token_the_csrf_header_and_a_loopback_host(server_factory):
    agent = Agent(model=ScriptedModel("Hello."))
    await agent.conversation("c").send("Hi")
    url, token = (await server_factory(agent)).split("#token=")
    assert url.startswith("http://127.0.0.1:")
    valid_headers = {"authorization": f"Bearer {token}"}
    params = {"id": "c", "tick": 1}

    async with httpx.AsyncClient(base_url=url, params=params, trust_env=False) as client:
        for headers in [{}, {"authorization": "Bearer wrong"}, {"authorization": b"\xe9"}]:
            for path in GET_PATHS:
                assert (await client.get(f"api/{path}", headers=headers)).status_code == 403
            response = await client.post("api/fork", headers=headers | CSRF_HEADERS)
            assert response.status_code == 403

        response = await client.post("api/fork", headers=valid_headers)
        assert response.status_code == 403
        response = await client.get("api/tick", headers=valid_headers | {"host": "example.test"})
        assert response.status_code == 400
        response = await client.get("api/tick", headers=valid_headers)
        assert response.status_code == 200
        assert response.headers["cache-control"] == "no-store"
        response = await client.get("")
        assert "default-src 'none'" in response.headers["content-security-policy"]
    assert len(await agent.conversations()) == 1


async def test_missing_store_is_a_usage_error_and_is_not_created(tmp_path):
    with pytest.raises(UsageError, match="no store at"):
        await serve_inspector(tmp_path / "typo.db")
    assert not list(tmp_path.iterdir())


async def test_port_in_use_is_a_usage_error(server_factory):
    port = httpx.URL(await server_factory(Agent())).port
    with pytest.raises(UsageError, match=f"port {port}"):
        await serve_inspector(Agent(), port=port)
