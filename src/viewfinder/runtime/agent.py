"""An agent: a component tree and its configuration, shared by any number of conversations."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypeForm, Unpack, overload

from viewfinder.event_loops import BACKGROUND_LOOP, find_running_loop
from viewfinder.models import ModelSpec
from viewfinder.prompt.compaction import Compaction
from viewfinder.records.calls import Settings, check_settings
from viewfinder.records.content import Json
from viewfinder.records.errors import UsageError
from viewfinder.records.events import Pending
from viewfinder.records.ids import (
    ALL_TENANTS,
    MAX_COUNT,
    TenantFilter,
    normalize_id,
    normalize_tenant,
)
from viewfinder.records.info import ConversationInfo
from viewfinder.records.interchange import Prompt
from viewfinder.records.model import LanguageModel
from viewfinder.records.text import TextLike, render_text
from viewfinder.runtime.agent_tree import AgentTree, Role
from viewfinder.runtime.config import (
    AgentConfig,
    AgentSubscriber,
    Approver,
    ConfigAttribute,
    ConfigReference,
    DepsFactory,
    ModelCache,
)
from viewfinder.runtime.conversation import Conversation
from viewfinder.runtime.creation import NO_CREATION_OPTIONS, CreationOptions
from viewfinder.runtime.ids import resolve_conversation_id
from viewfinder.runtime.middleware import Middleware
from viewfinder.runtime.options import SendOptions
from viewfinder.runtime.sessions import SessionManager
from viewfinder.runtime.task import derive_conversation_id, run_resumable_task
from viewfinder.stores import Query, Store, WaitQuery, find_conversations, open_store
from viewfinder.tools.callables import is_async
from viewfinder.tools.policy import Policy
from viewfinder.tools.results import to_json
from viewfinder.tree.component import Component, Element, Node

_DEFAULT_COMPACTION = Compaction()


class Agent:
    """An agent. Give it a root component, or `instructions` and `tools` for a default tree.

    Args:
        root: The root component, or an element of it with props.
        model: A model, a string such as `"openai:gpt-5"`, a function, or a list of fallbacks.
        instructions: System text, before any that the tree renders. A function is called on each
            render, and returns the text.
        tools: Functions, tools, or elements that render tools.
        name: The name under which its conversations are stored. By default the root's name, or
            `"agent"`.
        description: What it is for, as shown to an agent that can delegate to it.
        role: Who it is, as in "a maths tutor". It starts the system text. It may be a function.
        store: A store, a SQLite path or a `postgresql://` URL. By default, memory.
        deps: Takes the `ConversationInfo` and opens what components and tools need, whenever
            a process takes a run. It returns a context manager or a value, or yields once.
        max_ticks: The maximum number of model calls in one run.
        policy: Decides whether each tool call may run.
        approver: Answers requests for approval in this process.
        middleware: Wraps runs, frames, model calls and tool calls. The first is outermost.
        compaction: How a history is shortened to fit the context window. None disables that.
        require_timeline: Whether a tree that never reads the conversation is an error.
        **settings: The default call settings.

    Raises:
        UsageError: An argument is invalid, or a tool's signature is not supported.
    """

    name = ConfigAttribute[str]()
    description = ConfigAttribute[str]()
    settings = ConfigAttribute[Settings]()
    store = ConfigAttribute[Store]()
    deps = ConfigAttribute[DepsFactory | None]()
    max_ticks = ConfigAttribute[int]()
    policy = ConfigAttribute[Policy | None]()
    approver = ConfigAttribute[Approver | None]()
    middleware = ConfigAttribute[Sequence[Middleware]]()
    compaction = ConfigAttribute[Compaction | None]()
    require_timeline = ConfigAttribute[bool]()

    def __init__(
        self,
        root: Component[...] | Element | None = None,
        *,
        model: ModelSpec | None = None,
        instructions: Node = None,
        tools: Sequence[Any] = (),
        name: str | None = None,
        description: TextLike = "",
        role: Role | None = None,
        store: Store | str | os.PathLike[str] | None = None,
        deps: DepsFactory | None = None,
        max_ticks: int = 100,
        policy: Policy | None = None,
        approver: Approver | None = None,
        middleware: Sequence[Middleware] = (),
        compaction: Compaction | None = _DEFAULT_COMPACTION,
        require_timeline: bool = True,
        **settings: Unpack[Settings],
    ) -> None:
        check_settings(settings)
        root = _normalize_root(root)
        if name is not None and not name.strip():
            raise UsageError("An agent's name cannot be empty. Give one, or leave it out.")
        if max_ticks < 1:
            raise UsageError(f"max_ticks must be at least 1, not {max_ticks}.")
        model_cache = ModelCache()
        config = AgentConfig(
            name=name or (root.function.__name__ if root else "agent"),
            is_named=name is not None,
            description=render_text(description),
            store=open_store(store),
            model=None if model is None else model_cache.resolve_model(model),
            model_cache=model_cache,
            tree=AgentTree.from_options(root, role, instructions, tools),
            settings=settings,
            deps=deps,
            max_ticks=max_ticks,
            policy=policy,
            approver=approver,
            middleware=tuple(middleware),
            compaction=compaction,
            require_timeline=require_timeline,
        )
        self._config = ConfigReference(config)
        self._default_store = config.store if store is None else None
        self._session_managers: dict[asyncio.AbstractEventLoop, SessionManager] = {}
        for attribute_name, attribute in vars(Agent).items():
            if isinstance(attribute, ConfigAttribute):
                vars(self)[attribute_name] = getattr(config, attribute_name)

    def __copy__(self) -> Self:
        """Return an agent with the same configuration, which can be changed independently."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        clone._config = ConfigReference(self._config.current)
        clone._session_managers = {}
        return clone

    def __repr__(self) -> str:
        return f"<agent {self.name}>"

    @property
    def model(self) -> LanguageModel | None:
        """The default model. Assign to it to swap the model from the next call on."""
        return self._config.current.model

    @model.setter
    def model(self, spec: ModelSpec | None) -> None:
        model_cache = self._config.current.model_cache
        self._config.replace_fields(model=None if spec is None else model_cache.resolve_model(spec))

    @property
    def root(self) -> Element:
        """The element that is rendered, with the instructions and tools."""
        return self._config.current.tree.element

    @property
    def has_default_tree(self) -> bool:
        """Whether the agent was given no root component."""
        return self._config.current.tree.is_default

    @property
    def has_default_store(self) -> bool:
        """Whether the agent was given no `store`, and so keeps its conversations in memory."""
        return self.store is self._default_store

    @property
    def is_named(self) -> bool:
        """Whether the agent was given a `name`."""
        return self._config.current.is_named

    def include(self, *nodes: Node) -> None:
        """Render `nodes` beside the root, from the next tick on."""
        self._config.replace_fields(tree=self._config.current.tree.add_nodes(nodes))

    def conversation(
        self,
        id: str | None = None,
        *,
        owner: str | None = None,
        tenant: TenantFilter = ALL_TENANTS,
        props: Json | None = None,
    ) -> Conversation[Self]:
        """Return a handle on the conversation `id`, or on a new one. Nothing is read or written.

        Args:
            owner: The user it belongs to. It is recorded when the log starts, and ignored later.
            tenant: The tenant it belongs to, or None for none. It is recorded when the log starts,
                and the handle refuses a conversation of any other. If it is omitted, the handle
                accepts every tenant's conversation, and starts one without a tenant.
            props: JSON for components and `deps`. It is recorded in the same way as `owner`.

        Raises:
            UsageError: `id`, `owner`, `tenant` or `props` cannot be stored.
        """
        id = resolve_conversation_id(id)
        creation = NO_CREATION_OPTIONS
        if owner is not None or tenant is not ALL_TENANTS or props:
            stored_props = to_json(props or {})
            if not isinstance(stored_props, dict):
                raise UsageError(f"props= takes a dict, not a {type(props).__name__}.")
            creation = CreationOptions(
                owner=normalize_id(owner, "owner="),
                tenant=normalize_tenant(tenant),
                props=stored_props,
            )
        return Conversation(self, self._get_session_manager, id, creation)

    @overload
    async def task[T](
        self,
        prompt: Prompt,
        *,
        schema: TypeForm[T],
        id: str | None = ...,
        conversation: str | Conversation | None = ...,
        tenant: TenantFilter = ...,
        **options: Unpack[SendOptions],
    ) -> T: ...
    @overload
    async def task(
        self,
        prompt: Prompt,
        *,
        schema: None = ...,
        id: str | None = ...,
        conversation: str | Conversation | None = ...,
        tenant: TenantFilter = ...,
        **options: Unpack[SendOptions],
    ) -> str: ...
    async def task(
        self,
        prompt: Prompt,
        *,
        schema: Any = None,
        id: str | None = None,
        conversation: str | Conversation | None = None,
        tenant: TenantFilter = ALL_TENANTS,
        **options: Unpack[SendOptions],
    ) -> Any:
        """Run `prompt` to the end, and return the answer: text, or an instance of `schema`.

        Args:
            id: Makes the task resumable. A finished one returns its stored answer, and an
                interrupted one continues.
            conversation: The conversation to run in, or its id. By default, a new one.
            tenant: As for `Agent.conversation`. Each tenant has its own task ids.
            **options: The call settings, `model` and `max_ticks` for this run.

        Raises:
            RunError: The run ended with a status other than `done`.
        """
        tenant = normalize_tenant(tenant)
        if conversation is None and id is not None:
            conversation = derive_conversation_id(self.name, id, tenant)
        is_temporary = conversation is None and not self.store.durable
        if not isinstance(conversation, Conversation):
            chat = self.conversation(conversation, tenant=tenant)
        elif tenant in (ALL_TENANTS, conversation._creation.tenant):
            chat = conversation
        else:
            raise UsageError(
                f"The handle in conversation= was not opened with tenant={tenant!r}. Pass that to "
                "agent.conversation(), or pass the conversation's id."
            )
        if id is not None:
            return await run_resumable_task(chat, str(id), prompt, schema, options)
        try:
            return (await chat.send(prompt, schema=schema, **options)).output
        finally:
            if is_temporary:
                await chat.delete()

    @overload
    def task_sync[T](
        self,
        prompt: Prompt,
        *,
        schema: TypeForm[T],
        id: str | None = ...,
        conversation: str | Conversation | None = ...,
        tenant: TenantFilter = ...,
        **options: Unpack[SendOptions],
    ) -> T: ...
    @overload
    def task_sync(
        self,
        prompt: Prompt,
        *,
        schema: None = ...,
        id: str | None = ...,
        conversation: str | Conversation | None = ...,
        tenant: TenantFilter = ...,
        **options: Unpack[SendOptions],
    ) -> str: ...
    def task_sync(self, prompt: Prompt, **options: Any) -> Any:
        """Call `task` from blocking code, Jupyter included, and return its answer.

        The run is on a shared background event loop, so connections stay open between calls.

        Raises:
            UsageError: The caller is itself on that loop.
        """
        if BACKGROUND_LOOP.is_current_thread:
            raise UsageError(
                "task_sync would block the loop that it needs. Use `await agent.task()`."
            )
        future = BACKGROUND_LOOP.submit(self.task(prompt, **options))
        try:
            return future.result()
        finally:
            future.cancel()  # On Ctrl-C, this aborts the run.

    def subscribe(self, subscriber: AgentSubscriber) -> Callable[[], None]:
        """Call `subscriber(conversation_id, event)` for each event that this process makes.

        Args:
            subscriber: A plain function that does not block. It gets the events in order.

        Returns:
            A function that unsubscribes.
        """
        if is_async(subscriber):
            raise UsageError("A subscriber is a plain function. For async code, use chat.events().")
        self._config.replace_fields(subscribers=(*self._config.current.subscribers, subscriber))

        def remove_subscriber() -> None:
            subscribers = self._config.current.subscribers
            remaining = tuple(other for other in subscribers if other is not subscriber)
            self._config.replace_fields(subscribers=remaining)

        return remove_subscriber

    async def conversations(
        self,
        *,
        owner: str | None = None,
        tenant: TenantFilter = ALL_TENANTS,
        status: Literal["idle", "running", "waiting"] | None = None,
        limit: int = 50,
        before: ConversationInfo | None = None,
    ) -> list[ConversationInfo]:
        """Return up to `limit` of this agent's conversations, most recently updated first.

        Args:
            owner: Only this user's.
            tenant: Only this tenant's, or with None, only those without a tenant.
            status: Only those with this status.
            before: The last conversation of the previous page.
        """
        query = Query(
            agents=[self.name],
            owner=owner,
            tenant=tenant,
            status=status,
            before=(before.updated_at, before.id) if before else None,
            limit=limit,
        )
        return await find_conversations(self.store, query)

    async def pending(
        self,
        *,
        role: str | None = None,
        owner: str | None = None,
        tenant: TenantFilter = ALL_TENANTS,
        limit: int | None = None,
        after: Pending | str | None = None,
    ) -> list[Pending]:
        """Return the open waits of all conversations, oldest first.

        Args:
            role: Only those that need this role.
            owner: Only those in this user's conversations.
            tenant: Only this tenant's, or with None, only those without a tenant.
            limit: The size of a page. By default, every wait is returned.
            after: The last wait of the previous page, or its `cursor`. It need not still be open.

        Raises:
            UsageError: `after` is not a wait or a cursor.
        """
        query = WaitQuery(
            agent=self.name,
            role=role,
            owner=owner,
            tenant=tenant,
            after=after.cursor if isinstance(after, Pending) else after,
            limit=MAX_COUNT if limit is None else limit,
        )
        return await self.store.find_waits(query)

    async def aclose(self, *, grace: float = 3.0) -> None:
        """Hand over unfinished runs, unmount the trees, and free connections.

        That includes what `task_sync` has opened. The agent can be used again afterwards.

        Args:
            grace: The seconds that a running tool has to finish.
        """
        if any(map(BACKGROUND_LOOP.owns_loop, list(self._session_managers))):
            await asyncio.wrap_future(BACKGROUND_LOOP.submit(self._close_loop_resources(grace)))
        await self._close_loop_resources(grace)
        await self.store.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _close_loop_resources(self, grace: float) -> None:
        """Close the sessions and the models' connections that belong to the running event loop."""
        loop = asyncio.get_running_loop()
        if manager := self._session_managers.get(loop):
            await manager.aclose(grace)
            self._session_managers.pop(loop, None)
        config = self._config.current
        for model in {*config.model_cache.models, config.model}:
            if model:
                await model.aclose()

    def _create_pinned_handle(self, info: ConversationInfo) -> Conversation[Self]:
        """Return a handle for the code of `info`'s log. A preview's log may not have started."""
        chat = self.conversation(info.id)
        return chat.pin(info) if info.seq else chat

    def _get_session_manager(self) -> SessionManager:
        """Return the manager for the running event loop, creating it on first use."""
        loop = find_running_loop()
        if loop is None:
            raise UsageError(
                "This needs a running event loop. Call it in async code, or task_sync."
            )
        manager = self._session_managers.get(loop)
        if manager is None:
            for known_loop in list(self._session_managers):
                if known_loop.is_closed():
                    self._session_managers.pop(known_loop, None)
            manager = SessionManager(self._config, loop, self._create_pinned_handle)
            self._session_managers[loop] = manager
        return manager


def _normalize_root(root: object) -> Element | None:
    if isinstance(root, Component):
        root = root()
    if not isinstance(root, Element | None):
        raise UsageError(
            f"An agent's root is a component, not a {type(root).__name__}. Decorate the "
            "function with @component, or pass model=, instructions= and tools= by name."
        )
    return root
