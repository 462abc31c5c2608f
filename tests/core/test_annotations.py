"""Tools, components and state types whose annotations use deferred names and `type` aliases."""

import sys
import textwrap
from importlib.util import module_from_spec, spec_from_file_location

import pytest

from tests.support import create_root, create_scripted_chat, get_tool_results
from viewfinder import Agent, StateError, UsageError, use_state
from viewfinder.testing import call, render

MODULE_HEADER = """
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Optional

from pydantic import BaseModel, Field

from viewfinder import Section, Timeline, component, tool

lazy from decimal import Decimal
lazy from uninstalled_package import Uninstalled

if TYPE_CHECKING:
    from application import LIMIT, Database, Status
"""
RUNTIME_CONTEXT_IMPORT = "import viewfinder\nfrom viewfinder import ToolContext\n"
CONTEXT_IMPORTS = {
    "run time": RUNTIME_CONTEXT_IMPORT,
    "lazy": "lazy import viewfinder\nlazy from viewfinder import ToolContext\n",
    "type checking": "if TYPE_CHECKING:\n" + textwrap.indent(RUNTIME_CONTEXT_IMPORT, "    "),
}
CONTEXT_ALIASES = """
type Plain = ToolContext
type Bound = ToolContext[Database]
type Generic[T] = ToolContext[T]
type Nested = Generic[Database]
type Documented = Annotated[Bound, "The context"]
type Maybe[T] = T | None
"""


@pytest.fixture(params=["", "from __future__ import annotations"], ids=["deferred", "future"])
def module_loader(request, tmp_path, monkeypatch):
    """A function that imports source code as a module, in each mode of annotations."""

    def load_module(source, context_import=RUNTIME_CONTEXT_IMPORT):
        path = tmp_path / "user_module.py"
        path.write_text(request.param + MODULE_HEADER + context_import + textwrap.dedent(source))
        spec = spec_from_file_location("user_module", path)
        module = module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "user_module", module)
        spec.loader.exec_module(module)
        return module

    return load_module


def get_properties(tool):
    return tool.spec.parameters["properties"]


async def call_tool(function, **arguments):
    """Return the text of the result when the model calls `function`, which is named `find`."""
    chat, _ = create_scripted_chat(None, call("find", **arguments), "OK.", tools=[function])
    await chat.send("Go.")
    (result,) = await get_tool_results(chat)
    return result


@pytest.mark.parametrize("context_import", CONTEXT_IMPORTS)
@pytest.mark.parametrize(
    "annotation",
    [
        "ToolContext",
        "ToolContext[Database]",
        "ToolContext[Uninstalled]",
        "'ToolContext[Database]'",
        "viewfinder.ToolContext[list[Database]]",
        "ToolContext[Database] | None",
        "Optional[ToolContext[Uninstalled]]",
        "Annotated[ToolContext, 'The context']",
        "Plain",
        "Bound",
        "Generic[Database]",
        "Generic[Uninstalled]",
        "Nested",
        "Documented",
        "Bound | None",
        "Maybe[Nested]",
    ],
)
async def test_the_context_parameter_is_recognized(module_loader, annotation, context_import):
    source = f"@tool\ndef find(id: int, context: {annotation}) -> Database:\n"
    source += "    return f'{context.name} {id + 1}'"
    module = module_loader(CONTEXT_ALIASES + source, CONTEXT_IMPORTS[context_import])
    assert list(get_properties(module.find)) == ["id"]
    assert await call_tool(module.find, id=1) == "find 2"


@pytest.mark.parametrize("annotation", ["Database", "list[Database] | None", "Uninstalled"])
async def test_the_return_type_is_not_needed_at_run_time(module_loader, annotation):
    module = module_loader(f"def find(price: Decimal) -> {annotation}: return repr(price)")
    assert await call_tool(module.find, price="1.5") == "Decimal('1.5')"


@pytest.mark.parametrize(
    "expression",
    [
        "Repository().find",
        "Repository().find_tool",
        "tool(Repository(), name='find')",
        "functools.partial(find, database=None)",
        "decorated",
    ],
)
async def test_every_kind_of_callable_accepts_deferred_names(module_loader, expression):
    module = module_loader(
        f"""
        class Repository[T: int]:
            def find(self: Repository, id: T, context: ToolContext[Database]) -> Database:
                return context.name

            @tool(name="find")
            def find_tool(self, id: T, context: ToolContext[Database]) -> Repository:
                return context.name

            def __call__(self, id: T, context: ToolContext[Database]) -> Database:
                return context.name

        def find(id: int, context: ToolContext[Database], database: Database) -> Database:
            return context.name

        @functools.wraps(Repository().find)
        def decorated(**arguments):
            return Repository().find(**arguments)

        target = {expression}
        """,
        CONTEXT_IMPORTS["type checking"],
    )
    assert await call_tool(module.target, id=1) == "find"
    assert "valid integer" in await call_tool(module.target, id="one")


async def test_local_classes_are_resolved_for_each_call_of_their_function(module_loader):
    module = module_loader("""
        def create_tools(unit):
            @dataclass
            class Amount:
                value: int = unit

            @dataclass
            class Order:
                amount: Amount

            @tool
            def find(orders: list["Order"], context: ToolContext[Database]) -> Database:
                return orders[0].amount.value

            class Repository:
                @tool
                def find(self, order: Order, price: Decimal = 0) -> Database:
                    return order.amount.value

            return find, Repository().find
    """)
    for unit in (1, 2):
        function, method = module.create_tools(unit)
        assert await call_tool(function, orders=[{"amount": {}}]) == str(unit)
        assert await call_tool(method, order={"amount": {}}) == str(unit)


def test_a_tool_with_deferred_names_reuses_its_schema_on_each_render(module_loader):
    module = module_loader("""
        def create_tool():
            @tool
            def find(ids: list[int], context: ToolContext[Database]) -> Database: ...

            return find
    """)
    assert module.create_tool().spec is module.create_tool().spec


async def test_an_alias_keeps_its_description_and_constraints(module_loader):
    module = module_loader("""
        type Count = Annotated[int, "How many", Field(le=5)]
        type Quantity = Count
        type Short[T] = Annotated[list[T], "A short list", Field(max_length=2)]
        type Swapped[K, V] = dict[V, K]
        type Tree = int | list[Tree]

        @tool
        def find[T: str](
            count: Quantity,
            names: Short[T] = [],
            positive: Annotated[Count, Field(gt=0)] = 1,
            optional: Count | None = None,
            swapped: Swapped[int, str] = {},
            tree: Tree = 0,
        ) -> T:
            return tree
    """)
    properties = get_properties(module.find)
    count_schema = {"type": "integer", "maximum": 5, "description": "How many"}
    assert properties["count"] == count_schema
    assert properties["positive"] == {**count_schema, "exclusiveMinimum": 0, "default": 1}
    assert properties["optional"]["description"] == "How many"
    assert properties["swapped"]["additionalProperties"] == {"type": "integer"}
    assert properties["names"] == {
        "type": "array",
        "items": {"type": "string"},
        "maxItems": 2,
        "description": "A short list",
        "default": [],
    }
    assert await call_tool(module.find, count=1, tree=[1, [2]]) == "[1,[2]]"
    assert "less than or equal to 5" in await call_tool(module.find, count=1, optional=6)


@pytest.mark.parametrize(
    ("annotation", "name"),
    [
        ("Database", "Database"),
        ("'Database'", "Database"),
        ("list[Database] | None", "Database"),
        ("list['Database']", "Database"),
        ("Literal[Status.OPEN]", "Status"),
        ("Annotated[int, LIMIT]", "LIMIT"),
        ("Annotated[int, Field(le=LIMIT)]", "LIMIT"),
        ("Databases", "Database"),
        ("list[Databases]", "Database"),
        ("Query", "Database"),
        ("QueryModel", "Database"),
        ("T", "Database"),
        ("Uninstalled", "uninstalled_package"),
    ],
)
def test_an_unresolvable_argument_type_is_a_usage_error(module_loader, annotation, name):
    module = module_loader(f"""
        type Databases = list[Database]

        @dataclass
        class Query:
            database: Database

        class QueryModel(BaseModel):
            database: Database

        def find[T: Database](id: int, target: {annotation}) -> None: ...
    """)
    fix = "install its module" if annotation == "Uninstalled" else "outside `if TYPE_CHECKING:`"
    with pytest.raises(UsageError, match=f"'find' annotates 'target' .*'{name}'.*{fix}"):
        Agent(tools=[module.find])


async def test_a_components_annotations_are_not_needed_at_run_time(module_loader):
    module = module_loader("""
        @component
        def Root(database: Database, other: Uninstalled = None) -> list[Database]:
            return [Section(database, id="name"), Timeline()]
    """)
    assert "orders" in (await render(module.Root("orders"))).text


async def test_a_state_type_may_use_lazy_imports_and_aliases(module_loader):
    module = module_loader("""
        type Prices = list[Decimal]

        @dataclass
        class Cart:
            database: ClassVar[Database]
            prices: Prices

        @dataclass
        class Query:
            database: Database
    """)
    root = create_root(lambda: repr(use_state("cart", module.Cart([])).value))
    request = await render(root, state={"cart": {"prices": ["1.5"]}})
    assert request.system == "Cart(prices=[Decimal('1.5')])"
    with pytest.raises(StateError, match=r"the state 'query'.*'Database'.*TYPE_CHECKING"):
        await render(create_root(lambda: use_state("query", module.Query(None)).value))
