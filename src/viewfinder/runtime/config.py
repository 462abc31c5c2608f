"""The frozen configuration of an agent, and of one conversation under it."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from string.templatelib import Template
from typing import Any, Protocol, Self, cast

from msgspec import Struct

from viewfinder.models import ModelSpec, resolve_model
from viewfinder.prompt.compaction import Compaction
from viewfinder.records.calls import Settings
from viewfinder.records.errors import UsageError
from viewfinder.records.events import Answer, LogEvent, Pending
from viewfinder.records.info import ConversationInfo
from viewfinder.records.live import LiveEvent
from viewfinder.records.model import LanguageModel
from viewfinder.records.text import render_text
from viewfinder.runtime.agent_tree import AgentTree
from viewfinder.runtime.middleware import Middleware
from viewfinder.stores import Store
from viewfinder.tools.callables import await_if_needed
from viewfinder.tools.policy import Policy, default_policy
from viewfinder.tree.frame import Frame

type DepsFactory = Callable[[ConversationInfo], Any]
type Approver = Callable[[Pending], bool | Answer | Awaitable[bool | Answer | None] | None]
type AgentSubscriber = Callable[[str, LogEvent | LiveEvent], object]


class ModelCache:
    """Resolves each model string or fallback list once, so that its connections are reused."""

    def __init__(self) -> None:
        self._models: dict[Hashable, LanguageModel] = {}

    @property
    def models(self) -> set[LanguageModel]:
        return set(self._models.values())

    def resolve_model(self, spec: ModelSpec) -> LanguageModel:
        if isinstance(spec, LanguageModel):
            return spec
        key = tuple(spec) if isinstance(spec, list) else spec
        if not isinstance(key, str | tuple):
            return resolve_model(spec)
        if key not in self._models:
            self._models[key] = resolve_model(spec)
        return self._models[key]


class AgentConfig(Struct, frozen=True, kw_only=True):
    """Everything that an `Agent` was given. `Agent` documents the fields."""

    name: str
    is_named: bool
    description: str
    tree: AgentTree
    model: LanguageModel | None
    model_cache: ModelCache
    settings: Settings
    store: Store
    deps: DepsFactory | None
    max_ticks: int
    policy: Policy | None
    approver: Approver | None
    middleware: Sequence[Middleware]
    compaction: Compaction | None
    require_timeline: bool
    subscribers: tuple[AgentSubscriber, ...] = ()


class ConfigReference:
    """The current `AgentConfig` of one agent.

    Assigning to an agent's attribute replaces the whole configuration here. The lower layers hold
    this reference instead of the agent.
    """

    __slots__ = ("current",)

    def __init__(self, config: AgentConfig) -> None:
        self.current = config

    def replace_fields(self, **changes: Any) -> None:
        self.current = copy.replace(self.current, **changes)


class ConfiguredAgent(Protocol):
    """An `Agent`, as the lower layers see one that a tool spawns or a component declares."""

    _config: ConfigReference


class ConfigAttribute[T]:
    """An attribute of `Agent` that replaces the `AgentConfig` field of the same name when set.

    The value is also in the agent's `__dict__`, where `unittest.mock.patch.object` looks for it.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, agent: ConfiguredAgent | None, owner: type | None = None) -> T:
        return cast(T, self if agent is None else vars(agent)[self._name])

    def __set__(self, agent: ConfiguredAgent, value: T) -> None:
        stored = render_text(value) if isinstance(value, Template) else value
        vars(agent)[self._name] = stored
        agent._config.replace_fields(**{self._name: stored})


class ConversationConfig(Struct, frozen=True, kw_only=True):
    """An agent's configuration, merged with what a sub-agent inherits from its ancestors."""

    reference: ConfigReference
    policies: tuple[Policy, ...]
    middleware: tuple[Middleware, ...]
    approver: Approver | None
    deps: DepsFactory | None
    parent_model: ModelSpec | None = None
    """The model for a sub-agent that has none of its own."""
    parent: ConversationConfig | None = None
    shared_deps: DepsFactory | None = None
    """Returns the open deps of a foreground sub-agent's parent."""

    @classmethod
    def from_reference(cls, reference: ConfigReference) -> Self:
        """Return the configuration of a top-level conversation."""
        agent = reference.current
        return cls(
            reference=reference,
            policies=(agent.policy,) if agent.policy else (),
            middleware=tuple(agent.middleware),
            approver=agent.approver,
            deps=agent.deps,
        )

    @property
    def agent(self) -> AgentConfig:
        """Read on each use, so that a new `Agent.model` applies from the next model call."""
        return self.reference.current

    def derive_subagent_config(
        self,
        subagent: ConfiguredAgent,
        parent_model: ModelSpec | None,
        shared_deps: DepsFactory | None = None,
    ) -> ConversationConfig:
        """Return the configuration of a conversation of `subagent` under this one."""
        return self._derive_config(subagent._config, parent_model, shared_deps)

    def refresh(self) -> ConversationConfig:
        """Return this configuration with the current attributes of its agent and its ancestors."""
        if self.parent is None:
            return self.from_reference(self.reference)
        parent = self.parent.refresh()
        return parent._derive_config(self.reference, self.parent_model, self.shared_deps)

    def _derive_config(
        self,
        reference: ConfigReference,
        parent_model: ModelSpec | None,
        shared_deps: DepsFactory | None,
    ) -> ConversationConfig:
        own = self.from_reference(reference)
        # A sub-agent's policy can only narrow the one that it inherits, even the default one.
        inherited_policies = self.policies or ((default_policy,) if own.policies else ())
        return ConversationConfig(
            reference=own.reference,
            policies=inherited_policies + own.policies,
            middleware=self.middleware + own.middleware,
            approver=self.approver or own.approver,
            deps=own.deps or shared_deps or self.deps,
            parent_model=parent_model,
            parent=self,
            shared_deps=shared_deps,
        )

    def find_model_spec(self, frame: Frame, run_model: ModelSpec | None = None) -> ModelSpec | None:
        """Return the first that is set of the run's, the tree's, the agent's and the parent's."""
        return run_model or frame.model or self.agent.model or self.parent_model

    def select_model(self, frame: Frame, run_model: ModelSpec | None = None) -> LanguageModel:
        """Resolve the model that `find_model_spec` finds.

        Raises:
            UsageError: There is none.
        """
        spec = self.find_model_spec(frame, run_model)
        if spec is None:
            raise UsageError(
                "The agent has no model. Pass one, as in Agent(model='local') or "
                "Agent(model='openai:gpt-5'), or render Model(...)."
            )
        return self.agent.model_cache.resolve_model(spec)

    async def open_deps(self, info: ConversationInfo, stack: AsyncExitStack) -> Any:
        """Call the `deps` factory with `info`. Closing `stack` closes the result."""
        factory = self.deps
        if factory is None:
            return None
        if inspect.isasyncgenfunction(factory):
            return await stack.enter_async_context(asynccontextmanager(factory)(info))
        if inspect.isgeneratorfunction(factory):
            return stack.enter_context(contextmanager(factory)(info))
        value = factory(info)
        if hasattr(value, "__aenter__"):
            return await stack.enter_async_context(value)
        if hasattr(value, "__enter__"):
            return stack.enter_context(value)
        return await await_if_needed(value)
