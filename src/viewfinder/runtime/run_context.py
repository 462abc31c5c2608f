"""What the executor and the loop are given: everything that they may use, and nothing above it."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from viewfinder.models import ModelSpec
from viewfinder.records.errors import UsageError
from viewfinder.records.events import Pending, RunFinished
from viewfinder.records.info import ConversationInfo
from viewfinder.records.interchange import Prompt
from viewfinder.records.result import RunResult
from viewfinder.runtime.background_tasks import BackgroundTasks
from viewfinder.runtime.config import ConfigReference, ConfiguredAgent, ConversationConfig
from viewfinder.runtime.event_log import AnyEvent, EventLog
from viewfinder.runtime.leased_writer import LeasedWriter
from viewfinder.runtime.local_state import LocalState
from viewfinder.runtime.middleware import ConversationHandle, Middleware
from viewfinder.runtime.options import LocalOptions
from viewfinder.runtime.renderer import Renderer
from viewfinder.runtime.resources import HookServices
from viewfinder.runtime.state import CallState, ConversationState, RunState
from viewfinder.runtime.state.runs import ApprovalKey
from viewfinder.runtime.timers import DeadlineTimers
from viewfinder.tree.frame import Frame


class SpawnRequest(Struct, frozen=True, kw_only=True):
    """The arguments of `ToolContext.spawn`."""

    agent: ConfiguredAgent
    prompt: Prompt
    key: str
    model: ModelSpec | None


class Spawner(Protocol):
    """Starts the sub-agents of one execution of a tool call."""

    async def run_in_foreground(self, request: SpawnRequest) -> RunResult[str]:
        """Return the sub-agent's result, or raise `Suspended` if it waits."""

    async def start_in_background(self, request: SpawnRequest) -> str:
        """Return the id of the sub-agent's conversation."""

    async def collect_waits(self) -> list[Pending]:
        """Wait until no foreground sub-agent is running, and return their open waits."""


class SubagentRunner(Protocol):
    """All that the lower layers do to another conversation. `subagents.py` implements it."""

    def create_spawner(self, context: RunContext, frame: Frame, call: CallState) -> Spawner:
        """Return the spawner for one execution of `call`."""

    async def load_config(self, info: ConversationInfo) -> ConversationConfig:
        """Return the configuration of a conversation, with what it inherits if it has a parent."""

    def has_remembered_approval(self, state: ConversationState, key: ApprovalKey) -> bool:
        """Whether this conversation, or an ancestor, has approved all calls that match `key`."""

    async def abort_foreground_subagents(
        self, state: ConversationState, writer: LeasedWriter, call_id: str | None = None
    ) -> None:
        """Abort the unfinished sub-agents of one call, and log their usage.

        Without `call_id`, abort those of all the calls that end with the run.
        """

    async def report_to_parent(self, state: ConversationState, ending: RunFinished | None) -> None:
        """Log in a background sub-agent's parent that it has ended, or with None, that it waits."""

    def forward_event(self, info: ConversationInfo, event: AnyEvent) -> None:
        """Emit a sub-agent's event in its parent's stream."""


class AgentServices(Struct, frozen=True, kw_only=True):
    """What all of an agent's conversations share on one event loop."""

    config: ConfigReference
    tasks: BackgroundTasks
    timers: DeadlineTimers
    closing: asyncio.Event
    """Set when the agent starts to close. No executor starts after that."""
    subagents: SubagentRunner
    hooks: HookServices


class ExecutionProgress:
    """The facts about one execution of a run that the log does not hold."""

    __slots__ = ("has_rendered", "initial_answer_count", "running_tool_count", "seen_answer_count")

    def __init__(self, answer_count: int) -> None:
        self.initial_answer_count = answer_count
        self.seen_answer_count = answer_count
        """`RunHistory.answer_count` when the loop last looked at its waits."""
        self.has_rendered = False
        self.running_tool_count = 0

    def mark_answers_seen(self, answer_count: int) -> None:
        self.seen_answer_count = answer_count

    def mark_rendered(self) -> None:
        self.has_rendered = True

    def mark_tool_started(self) -> None:
        self.running_tool_count += 1

    def mark_tool_stopped(self) -> None:
        self.running_tool_count -= 1


class RunContext(Struct, frozen=True, kw_only=True):
    """The argument of the loop's functions, for one execution of one run."""

    config: ConversationConfig
    middleware: tuple[Middleware, ...]
    """Tracing, if it is enabled, and then `config.middleware`."""
    log: EventLog
    writer: LeasedWriter
    renderer: Renderer
    local: LocalState
    subagents: SubagentRunner
    create_handle: Callable[[ConversationInfo], ConversationHandle]
    tasks: BackgroundTasks
    closing: asyncio.Event
    state: ConversationState
    run: RunState
    progress: ExecutionProgress
    deps: Any = None

    @property
    def local_options(self) -> LocalOptions:
        return self.local.inputs.get_options(self.run.send_id)

    def get_run_model(self) -> ModelSpec | None:
        """Return the model that this run was sent with, if any.

        Raises:
            UsageError: The run was sent with a local option that this process does not have.
        """
        options = self.run.options
        if not options.local_names:
            return options.model
        for name in options.local_names:
            if name not in self.local_options.names:
                raise UsageError(
                    f"This run was sent with its own {name}=, which only the sending process had. "
                    "Send again, or set it on the agent or in the tree so that any process can go "
                    "on."
                )
        return self.local_options.model or options.model
