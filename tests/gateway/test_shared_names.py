"""Unnamed agents never get each other's stored conversations."""

import pytest

from tests.gateway.serving import AUTH
from viewfinder import Agent, UsageError
from viewfinder.gateway import Gateway
from viewfinder.testing import ScriptedModel


@pytest.fixture
def start_and_stop(tmp_path):
    """A function that starts a gateway of unnamed agents, and creates conversations in it."""

    async def start_and_stop(keys, *, default=None, used_keys=""):
        agents = {key: Agent(store=tmp_path / "chats.db") for key in keys}
        async with Gateway(agents, auth=AUTH, default=default).lifespan():
            for key in used_keys:
                await agents[key].conversation(owner="ana").create()

    return start_and_stop


@pytest.mark.parametrize(
    ("old_default", "new_keys", "new_default"),
    [("a", "ab", "b"), ("b", "ab", "a"), ("b", "ab", None), ("a", "ba", None)],
)
async def test_changed_default_is_refused(start_and_stop, old_default, new_keys, new_default):
    await start_and_stop("ab", default=old_default, used_keys=old_default)
    with pytest.raises(UsageError, match="name='agent'"):
        await start_and_stop(new_keys, default=new_default)
    await start_and_stop("ab", default=old_default)


async def test_default_may_change_while_the_name_has_no_conversations(start_and_stop):
    await start_and_stop("ab")
    await start_and_stop("ab", default="b", used_keys="b")
    await start_and_stop("ab", default="b")


async def test_default_is_refused_if_it_would_lose_its_own_conversations(start_and_stop):
    await start_and_stop("ab", used_keys="b")
    with pytest.raises(UsageError, match="name="):
        await start_and_stop("ab", default="b")


@pytest.mark.parametrize(
    ("stored_names", "accepted_default", "refused_default"),
    [(["agent"], "a", "b"), (["agent", "b"], "a", "b"), (["agent", "a"], "b", "a")],
)
async def test_default_is_inferred_for_a_store_without_a_record(
    start_and_stop, tmp_path, stored_names, accepted_default, refused_default
):
    for name in stored_names:
        async with Agent(name=name, store=tmp_path / "chats.db") as agent:
            await agent.conversation(owner="ana").create()
    with pytest.raises(UsageError, match="name="):
        await start_and_stop("ab", default=refused_default)
    await start_and_stop("ab", default=accepted_default)


def get_order(number: int) -> str:
    """Return an order."""
    return "Shipped."


@pytest.mark.parametrize(
    ("old_options", "new_options"),
    [
        ({"instructions": "Help customers."}, {"instructions": "Help staff."}),
        ({"instructions": "Help.", "tools": [get_order]}, {"instructions": "Help."}),
    ],
)
async def test_an_agent_added_in_front_of_a_lone_one_is_refused(tmp_path, old_options, new_options):
    def create_gateway(*keys):
        options = {"old": old_options, "new": new_options}
        store = tmp_path / "chats.db"
        agents = {
            key: Agent(model=ScriptedModel("Hi."), store=store, **options[key]) for key in keys
        }
        return Gateway(agents, auth=AUTH), agents

    gateway, agents = create_gateway("old")
    async with gateway.lifespan():
        await agents["old"].conversation(owner="ana").send("Hello.")
    with pytest.raises(UsageError, match="name='agent'"):
        async with create_gateway("new", "old")[0].lifespan():
            pass
    gateway, agents = create_gateway("old", "new")
    async with gateway.lifespan():
        assert len(await agents["old"].conversations()) == 1


async def test_removing_the_default_is_refused(start_and_stop):
    await start_and_stop("ab", used_keys="a")
    with pytest.raises(UsageError, match="name='agent'"):
        await start_and_stop("b")
    await start_and_stop("a")


async def test_the_key_of_a_lone_agent_may_change(start_and_stop):
    await start_and_stop("a", used_keys="a")
    await start_and_stop("b")
