"""The agent whose conversations are in the format 1 fixtures. Its tool names are stored there."""

from dataclasses import dataclass

from tests.support import assert_valid_request
from viewfinder import (
    Agent,
    Image,
    Reasoning,
    Replay,
    Section,
    System,
    Timeline,
    Wait,
    component,
    tool,
    use_state,
)
from viewfinder.kit import SubAgents
from viewfinder.testing import ScriptedModel


@dataclass
class CartItem:
    item: str
    count: int


@component
def Shop():
    cart = use_state("cart", [], type=list[CartItem])

    @tool(name="add")
    def add_item(item: str, count: int) -> str:
        cart.value.append(CartItem(item, count))
        return "Added."

    @tool(name="ask")
    def ask_size() -> Wait:
        return Wait(data="Which size?")

    @tool(name="pay", requires_approval=True)
    def pay_for_cart() -> str:
        return f"Paid for {len(cart.value)} lines."

    return [
        System("You run a shop."),
        Section(cart.value, id="cart", audience="all"),
        add_item,
        ask_size,
        pay_for_cart,
        SubAgents(Agent(name="stock")),
        Timeline(),
    ]


async def assert_order_loads_and_continues(store):
    """Check every part of the fixtures' conversation `order`, and answer its open approval."""
    model = ScriptedModel("Thank you.")
    async with Agent(Shop, model=model, store=store) as agent:
        (info,) = await agent.conversations(owner="ada")
        assert (info.id, info.title, info.status) == ("order", "Tea", "waiting")
        assert info.props == {"plan": "pro"}
        chat = agent.conversation("order")
        messages = await chat.messages()
        assert len(messages) == 25
        assert messages[0].media == [Image(b"\x89PNG", "image/png")]
        assert messages[1].parts[0] == Reasoning("Hm.", {"signature": "c2ln"})
        state = (await chat.snapshot()).state
        expected_cart = [{"item": f"tea number {count}", "count": count} for count in range(10)]
        assert state["cart"] == expected_cart
        assert state["note"] == "gift"
        assert [run.status for run in await chat.runs()] == ["done", "done", "failed", "aborted"]
        (feedback,) = await chat.records("feedback")
        assert feedback.data == {"rating": "positive"}
        (child,) = await chat.children()
        assert (await agent.conversation(child.id).messages())[-1].text == "Plenty."
        replay = Replay("order")
        for event in replay.play(await chat.log()):
            if event.type == "prompted":
                assert_valid_request(replay.request())

        (wait,) = await agent.pending(owner="ada")
        assert (await chat.answer(wait.id, approve=True, by="ada")).text == "Thank you."
    assert "They bought tea." in model.requests[0].text
    assert model.requests[0].messages[-1].text == "Paid for 10 lines."
