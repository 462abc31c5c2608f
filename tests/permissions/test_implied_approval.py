"""Any approval option implies approval."""

import pytest

from tests.support import create_scripted_chat, get_tool_results
from viewfinder import Access, NotAllowedError, Tool, UsageError, tool
from viewfinder.kit import Permissions, coding_tools
from viewfinder.testing import call


def refund_order(amount: int) -> str:
    return f"Refunded {amount}."


async def send_refund(refund_tool, **options):
    steps = [call("refund_order", amount=5), "Done."]
    chat, _ = create_scripted_chat(None, *steps, tools=[refund_tool], **options)
    return chat, await chat.send("Refund.")


@pytest.mark.parametrize("policy", [None, Permissions("trust", allow=["*"])])
@pytest.mark.parametrize(
    "options",
    [
        {"approval_role": "staff"},
        {"approval_role": lambda conversation: "staff", "requires_approval": None},
        {"approval_role": "staff", "access": lambda _: Access("read", "/shop/a", "/shop")},
        {"approval_timeout": 600},
        {"approval_scope": lambda arguments: "refunds"},
        {"preview": lambda arguments: arguments},
    ],
)
async def test_a_call_waits_for_approval(options, policy):
    chat, result = await send_refund(tool(refund_order, **options), policy=policy)
    assert await get_tool_results(chat) == []
    await chat.answer(result.pending[0].id, approve=True)
    assert await get_tool_results(chat) == ["Refunded 5."]


@pytest.mark.parametrize("requirement", [False, lambda arguments: arguments["amount"] > 20])
async def test_an_explicit_requirement_decides_and_a_policy_can_still_ask(requirement):
    refund_tool = tool(refund_order, requires_approval=requirement, approval_role="staff")
    assert (await send_refund(refund_tool))[1].status == "done"
    _, result = await send_refund(refund_tool, policy=Permissions(ask=["refund_order"]))
    assert result.pending[0].role == "staff"


async def test_a_role_that_is_added_to_a_schema_tool_implies_approval():
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    original = Tool.from_schema(
        schema,
        lambda arguments, _: refund_order(**arguments),
        name="refund_order",
        requires_approval=False,
    )
    chat, result = await send_refund(tool(original, approval_role="staff"))
    assert result.pending[0].role == "staff"
    await chat.answer(result.pending[0].id, approve=True)
    assert await get_tool_results(chat) == ["Refunded 5."]


@pytest.mark.parametrize(
    ("options", "status"),
    [({}, "done"), ({"preview": lambda _: "diff"}, "done"), ({"approval_role": "a"}, "waiting")],
)
async def test_the_policy_decides_for_a_tool_with_access_and_a_preview(tmp_path, options, status):
    [write] = coding_tools(tmp_path, only=["write"])
    steps = [call("write", path="a.txt", content="a"), "Done."]
    chat, _ = create_scripted_chat(
        None, *steps, tools=[tool(write, **options)], policy=Permissions("accept-edits")
    )
    assert (await chat.send("Write.")).status == status
    assert (tmp_path / "a.txt").exists() == (status == "done")


async def test_dispatch_for_a_user_requires_the_role():
    chat, _ = create_scripted_chat(None, tools=[tool(refund_order, approval_role="staff")])
    with pytest.raises(NotAllowedError):
        await chat.dispatch("refund_order", {"amount": 5}, roles=[])


@pytest.mark.parametrize("role", ["", ["staff", "admin"]])
def test_an_invalid_role_is_refused(role):
    with pytest.raises(UsageError, match="one role's name"):
        tool(refund_order, approval_role=role)
