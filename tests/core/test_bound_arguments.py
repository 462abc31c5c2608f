"""Arguments that partials, wrappers and methods bind are hidden from the model."""

import functools
import inspect
from functools import partial, partialmethod, update_wrapper
from types import MethodType

import pytest

from tests.support import create_scripted_chat, get_tool_results
from viewfinder import tool
from viewfinder.testing import call


def list_invoices(customer_id: str, status: str) -> str:
    """List invoices."""
    return f"{customer_id} {status}"


def list_regional_invoices(customer_id: str, region: str, status: str) -> str:
    return list_invoices(customer_id, status)


def decorate(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def bind_and_wrap(function, *args, **kwargs):
    return update_wrapper(partial(function, *args, **kwargs), function)


def forward_call(function, **kwargs):
    return function(**kwargs)


def copy_signature(function):
    wrapper = decorate(function)
    wrapper.__signature__ = inspect.signature(function)
    return wrapper


@functools.wraps(list_invoices)
def list_own_invoices(status):
    return list_invoices("ana", status)


class Invoices:
    def list_all(self, customer_id: str, status: str) -> str:
        return list_invoices(customer_id, status)

    list_own = partialmethod(list_all, customer_id="ana")
    list_decorated = partialmethod(decorate(list_all), "ana")
    __call__ = list_own


BOUND = partial(list_invoices, customer_id="ana")
CALLABLES = {
    "partial": BOUND,
    "wrapped keyword": bind_and_wrap(list_invoices, customer_id="ana"),
    "wrapped position": bind_and_wrap(list_invoices, "ana"),
    "decorated partial": decorate(BOUND),
    "decorated wrapped partial": decorate(bind_and_wrap(list_invoices, "ana")),
    "partial of decorated": bind_and_wrap(decorate(list_invoices), customer_id="ana"),
    "nested": partial(bind_and_wrap(list_regional_invoices, customer_id="ana"), region="eu"),
    "interleaved": partial(
        decorate(partial(list_regional_invoices, customer_id="ana")), region="eu"
    ),
    "cached": functools.cache(bind_and_wrap(list_invoices, customer_id="ana")),
    "forwarded": update_wrapper(
        partial(forward_call, list_invoices, customer_id="ana"), list_invoices
    ),
    "explicit signature": copy_signature(BOUND),
    "narrower wrapper": list_own_invoices,
    "partial of method": bind_and_wrap(Invoices().list_all, customer_id="ana"),
    "method of partial": MethodType(
        bind_and_wrap(Invoices.list_all, customer_id="ana"), Invoices()
    ),
    "partialmethod": Invoices().list_own,
    "unbound partialmethod": partial(Invoices.list_own, Invoices()),
    "decorated partialmethod": Invoices().list_decorated,
    "callable instance": Invoices(),
    "partial of tool": partial(tool(list_invoices), customer_id="ana"),
}


@pytest.mark.parametrize("arrangement", CALLABLES)
async def test_the_model_neither_sees_nor_overrides_a_bound_argument(arrangement):
    calls = [call("find", status="open", customer_id="bo"), call("find", status="open")]
    tools = [tool(CALLABLES[arrangement], name="find")]
    chat, model = create_scripted_chat(None, calls, "Done.", tools=tools)
    await chat.send("Go.")
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["status"]
    rejected, accepted = await get_tool_results(chat)
    assert rejected.startswith("Invalid arguments")
    assert accepted == "ana open"


async def test_a_partial_of_a_tool_keeps_its_options():
    tools = [bind_and_wrap(tool(list_invoices, approval_role="staff"), customer_id="ana")]
    chat, _ = create_scripted_chat(None, call("list_invoices", status="open"), tools=tools)
    assert [wait.role for wait in (await chat.send("Go.")).pending] == ["staff"]
