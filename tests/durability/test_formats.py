"""A database of each released format stays readable. Never regenerate one: add the next one."""

import shutil
from pathlib import Path

import pytest

from tests.durability.refunds import create_agent
from tests.durability.shop import Shop, assert_order_loads_and_continues
from tests.support import assert_valid_request
from viewfinder import Agent, ConversationInfo
from viewfinder.stores import copy_store, open_store
from viewfinder.testing import ScriptedModel


@pytest.fixture
def format_2_path(tmp_path):
    return shutil.copy(Path(__file__).with_name("format2.db"), tmp_path)


async def assert_refunds_load_and_continue(store):
    """Check the format 2 fixture's tenants and detached waits, and approve those waits."""
    model = ScriptedModel("North is done.", "The clerk is done.", "South is done.")
    async with create_agent(model, store) as agent:
        infos = await agent.conversations()
        assert {info.id: info.tenant for info in infos} == {
            "detached": "north",
            "assigned": "south",
            "reported": None,
        }
        for info in infos:
            assert info == ConversationInfo(info.id).after(await agent.conversation(info.id).log())
        reported_messages = await agent.conversation("reported", tenant=None).messages()
        assert reported_messages[-1].text == "Your refund is done."
        waits = await agent.pending(role="staff")
        assert [(wait.tenant, wait.owner, wait.detached) for wait in waits] == [
            ("north", "ada", True),
            ("south", "ada", True),
        ]
        for wait, expected_text in zip(waits, ["North is done.", "South is done."], strict=True):
            chat = agent.conversation(wait.conversation, tenant=wait.tenant)
            result = await chat.answer(wait.id, approve=True, by="cy", roles=["staff"])
            assert result.text == expected_text
        assert await agent.pending() == []
    assert "Refunded 5 for north." in model.requests[0].messages[-1].text
    assert "Refunded 7 for south." in model.requests[1].messages[-1].text
    for request in model.requests:
        assert_valid_request(request)


async def test_a_format_1_sqlite_file_loads_and_continues(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format1.db"), tmp_path)
    async with Agent(Shop, store=path) as agent:
        assert len(await agent.pending()) == 1
    await assert_order_loads_and_continues(path)


async def test_a_format_2_sqlite_file_loads_and_continues(format_2_path):
    await assert_refunds_load_and_continue(format_2_path)


async def test_format_2_logs_continue_on_postgres(format_2_path, postgres_url):
    async with open_store(format_2_path) as source, open_store(postgres_url) as target:
        await copy_store(source, target)
    await assert_refunds_load_and_continue(postgres_url)
