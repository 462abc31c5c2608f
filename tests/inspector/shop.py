"""A small agent with changing system text, a state variable, and a tool that needs approval."""

import itertools

from viewfinder import Section, System, Timeline, component, tool, use_state

minute_counter = itertools.count()


@component
def Clock(zone):
    return System(f"It is minute {next(minute_counter)} in {zone}.")


@component
def Cart():
    items = use_state("cart", [], type=list[str])

    @tool
    def add_item(item: str) -> str:
        """Add an item."""
        items.set([*items.value, item])
        return f"Added {item}."

    @tool(requires_approval=True)
    def refund_order(order: int) -> str:
        """Refund an order."""
        return "Refunded."

    return [Section(items.value, id="cart"), add_item, refund_order]


@component
def Shop(has_clock=False):
    return [System("You run a shop."), has_clock and Clock(zone="UTC"), Cart(), Timeline()]
