"""The events of a log. They are the stored format: change them only with a migration."""

import hashlib
from typing import Any, ClassVar, Literal

from viewfinder.records.calls import NO_USAGE, Reply, Usage
from viewfinder.records.changes import Changes
from viewfinder.records.content import Json, Media, Message, Record, Source, ToolSpec

FORMAT = 2

InputMode = Literal["send", "steer", "follow_up", "note", "report"]
"""`send` starts a separate run. `steer` joins the current run before its next tool call or tick,
`note` before its next tick, and `follow_up` when it would otherwise end. `report`, the result of a
detached call, joins before the next tick, and extends a run that would otherwise end."""
Status = Literal["done", "waiting", "stopped", "aborted", "failed"]
Outcome = Literal["ok", "error", "denied", "skipped", "unknown", "pending"]
"""How a call ended. After `denied` and `skipped` it had no effect; after `unknown` it may have.
`pending` is provisional: the call is detached, and a second `ToolFinished` follows."""


class Parent(Record, frozen=True):
    """The tool call that created a sub-agent's conversation."""

    conversation: str
    call: str
    agent: str
    """The sub-agent's name. The conversation itself is stored under the top-level agent's."""
    depth: int = 1
    background: bool = False


class Pending(Record, frozen=True):
    """An open wait: an approval, a question, a form or a call to a browser."""

    id: str
    conversation: str
    call: str
    name: str
    """The name of the tool that is waiting."""
    arguments: Json = {}
    kind: str = "approval"
    data: Any = None
    """JSON for the user who answers. For an approval: `reason`, `preview` and `remember`."""
    role: str | None = None
    """The role that may answer. None means the conversation's owner."""
    deadline: float | None = None
    rerun: bool = False
    """Whether the tool is called again with the answer. Otherwise the answer is the result."""
    child: str | None = None
    """The sub-agent's conversation, if the wait was propagated from it."""
    claimed_by: str | None = None
    detached: bool = False
    """Whether the conversation has continued without the answer. The call runs once it comes."""
    owner: str | None = None
    """The conversation's owner."""
    tenant: str | None = None
    """The conversation's tenant."""
    opened_at: float = 0.0
    """The Unix time at which the wait was opened."""

    @property
    def cursor(self) -> str:
        """An opaque, URL-safe key for `Agent.pending(after=)`. Older waits have smaller keys."""
        identity = f"{self.conversation}\0{self.id}".encode(errors="surrogatepass")
        return f"{int(self.opened_at * 1e6):017d}-{hashlib.sha256(identity).hexdigest()[:16]}"


class Answer(Record, frozen=True):
    """The response that closed a wait."""

    approve: bool = True
    value: Any = None
    reason: str | None = None
    arguments: Json | None = None
    remember: bool = False
    by: str | None = None
    expired: bool = False


class Failure(Record, frozen=True):
    """A serialized exception."""

    error: str
    message: str
    kind: str | None = None


class Span(Record, frozen=True, tag="span", tag_field="type"):
    """A slice of the same list in the previous request, or of the compacted history."""

    start: int
    stop: int
    history: bool = False


class SystemText(Record, frozen=True, tag="system", tag_field="type"):
    """A part of the system prompt, and the path of the component that rendered it."""

    text: str
    source: str


class OfferedTool(Record, frozen=True, tag="tool", tag_field="type"):
    """A tool in a request, and the path of the component that rendered it."""

    spec: ToolSpec
    source: str


class Rendered(Record, frozen=True, tag="message", tag_field="type"):
    """A message that the tree created or modified, and that is therefore not in the history."""

    message: Message
    source: str


class Note(Record, frozen=True, tag="note", tag_field="type"):
    """One version of a section, placed before the message at index `at`."""

    id: str
    message: Message
    source: str
    at: int
    tick: int
    """The tick that placed it, counted over the whole conversation."""
    kind: Literal["section", "exact", "ephemeral", "withdrawn"] = "section"
    update: bool = False


class Mount(Record, frozen=True, tag="mount", tag_field="type"):
    """A mounted component, for the inspector. Only short, scalar props are recorded."""

    path: str
    file: str
    line: int
    props: Json = {}
    state: tuple[str, ...] = ()


class Logged(Record, frozen=True, kw_only=True, tag_field="type"):
    """An event in a log. `seq` counts from 1 with no gap, and `at` is Unix time."""

    seq: int = 0
    at: float = 0.0


class Created(Logged, frozen=True, tag="created"):
    """The first event of every log."""

    type: ClassVar[Literal["created"]] = "created"
    format: int
    agent: str
    owner: str | None = None
    props: Json = {}
    parent: Parent | None = None
    tenant: str | None = None


class TenantAssigned(Logged, frozen=True, tag="tenant_assigned"):
    """A conversation without a tenant was given one. `at` repeats that of the previous event."""

    type: ClassVar[Literal["tenant_assigned"]] = "tenant_assigned"
    tenant: str


class Renamed(Logged, frozen=True, tag="renamed"):
    """The conversation's title was set."""

    type: ClassVar[Literal["renamed"]] = "renamed"
    title: str


class InputQueued(Logged, frozen=True, tag="input_queued"):
    """Input was accepted. It enters the history with a later `InputTaken`."""

    type: ClassVar[Literal["input_queued"]] = "input_queued"
    id: str
    messages: tuple[Message, ...]
    mode: InputMode = "send"
    wakes: bool = False
    """Whether it starts a run if no current run consumes it."""
    interrupts: bool = False
    """Whether it cancels the waits, or the unfinished calls of a crashed process."""
    options: Json = {}
    """The call settings, `max_ticks` and `output` schema of its run."""
    roles: tuple[str, ...] = ()
    """The sender's roles, if it interrupts. A wait for any other role is detached."""


class InputTaken(Logged, frozen=True, tag="input_taken"):
    """The queued inputs with these `ids` entered the history."""

    type: ClassVar[Literal["input_taken"]] = "input_taken"
    ids: tuple[str, ...]


class InputWithdrawn(Logged, frozen=True, tag="input_withdrawn"):
    """The sender aborted an input that was still queued."""

    type: ClassVar[Literal["input_withdrawn"]] = "input_withdrawn"
    id: str


class MessagesAdded(Logged, frozen=True, tag="messages_added"):
    """Messages entered the history directly: an import, an application event or a marker."""

    type: ClassVar[Literal["messages_added"]] = "messages_added"
    messages: tuple[Message, ...]


class Taken(Logged, frozen=True, tag="taken"):
    """A process acquired or released the lease. Only the lease owner appends the loop's events."""

    type: ClassVar[Literal["taken"]] = "taken"
    holder: str | None
    epoch: int


class RunStarted(Logged, frozen=True, tag="run_started"):
    """A run started."""

    type: ClassVar[Literal["run_started"]] = "run_started"
    retries: bool = False
    """Whether it continues with the input and options of the previous run."""
    for_detached_calls: bool = False
    """Whether it has no input of its own, and calls the model only if a detached call reports."""


class Prompted(Logged, frozen=True, tag="prompted"):
    """A request was planned.

    Each list is a delta against the previous request, or None if it is unchanged, so the size of
    the log is linear in the length of the conversation.
    """

    type: ClassVar[Literal["prompted"]] = "prompted"
    model: str
    started: float
    settings: Json = {}
    system: tuple[Span | SystemText, ...] | None = None
    tools: tuple[Span | OfferedTool, ...] | None = None
    messages: tuple[Span | Rendered, ...] | None = None
    notes: tuple[Span | Note, ...] | None = None
    tree: tuple[Span | Mount, ...] | None = None
    timeline: str | None = None
    """The path of the component that rendered the history, if it has changed."""
    tokens: int = 0
    """The estimated token count of the whole request."""


class Replied(Logged, frozen=True, tag="replied"):
    """The model replied. The call id of its nth tool call is `f"{id}-{n}"`, counting from 0."""

    type: ClassVar[Literal["replied"]] = "replied"
    id: str
    reply: Reply
    window: int | None = None
    """The model's context window, if known."""
    altered: bool = False
    """Whether middleware changed the request after it was planned."""


class ToolStarted(Logged, frozen=True, tag="tool_started"):
    """A permitted tool call started."""

    type: ClassVar[Literal["tool_started"]] = "tool_started"
    call: str
    name: str
    arguments: Json = {}
    permit: str | None = None
    """The policy's reason for allowing the call, if it gave one."""


class ToolFinished(Logged, frozen=True, tag="tool_finished"):
    """A call's result, with the state that it changed. It closes the call's waits.

    With the outcome `pending`, the waits become detached instead.
    """

    type: ClassVar[Literal["tool_finished"]] = "tool_finished"
    call: str
    message: Message
    outcome: Outcome = "ok"
    changes: Changes = {}
    sources: tuple[Source, ...] = ()
    shared: Any = None
    """The JSON that the tool passed to `ToolContext.share`."""
    stop: str | None = None
    """The reason that the tool passed to `ToolContext.stop`."""


class WaitOpened(Logged, frozen=True, tag="wait_opened"):
    """A tool call began to wait for an answer."""

    type: ClassVar[Literal["wait_opened"]] = "wait_opened"
    wait: Pending


class WaitClaimed(Logged, frozen=True, tag="wait_claimed"):
    """One client acquired the exclusive right to answer a wait, so its effect may now occur."""

    type: ClassVar[Literal["wait_claimed"]] = "wait_claimed"
    id: str
    by: str
    deadline: float | None = None


class WaitAnswered(Logged, frozen=True, tag="wait_answered"):
    """A wait was answered, or expired."""

    type: ClassVar[Literal["wait_answered"]] = "wait_answered"
    id: str
    answer: Answer


class StateChanged(Logged, frozen=True, tag="state_changed"):
    """State changed, other than with a tool call's result."""

    type: ClassVar[Literal["state_changed"]] = "state_changed"
    changes: Changes


class SectionsShown(Logged, frozen=True, tag="sections_shown"):
    """Sections for clients changed. Each has a `title` and a `text`; None removes one."""

    type: ClassVar[Literal["sections_shown"]] = "sections_shown"
    changes: dict[str, Json | None]


class TickEnded(Logged, frozen=True, tag="tick_ended"):
    """The tick-end hooks ran. A tree without such hooks logs none."""

    type: ClassVar[Literal["tick_ended"]] = "tick_ended"
    tools_seen: int = 0
    """How many of the conversation's tool calls have been reported to the hooks."""
    ending: tuple[Status, str] | None = None
    """The status and reason, or None if the run continues."""


class ChildSpawned(Logged, frozen=True, tag="child_spawned"):
    """A tool call created a sub-agent's conversation."""

    type: ClassVar[Literal["child_spawned"]] = "child_spawned"
    call: str
    conversation: str
    agent: str
    background: bool = False


class ChildReported(Logged, frozen=True, tag="child_reported"):
    """A sub-agent stopped or began to wait. `usage` and `tools` are cumulative."""

    type: ClassVar[Literal["child_reported"]] = "child_reported"
    conversation: str
    status: Status
    usage: Usage = NO_USAGE
    tools: tuple[str, ...] = ()
    """The names of the tools that it and its own children ran."""
    unused_approvals: dict[str, str] = {}
    """By wait id, why a call that was approved did not run."""


class Compacted(Logged, frozen=True, tag="compacted"):
    """The model's view of the history was shortened. The history itself is unchanged."""

    type: ClassVar[Literal["compacted"]] = "compacted"
    cleared: int = 0
    """Tool results before this index of the history are replaced by a placeholder."""
    cut: int = 0
    """Messages before this index are replaced by `summary`."""
    summary: Message | None = None
    pinned: int | None = None
    """The index of the user message that is kept although it precedes `cut`."""
    clip: tuple[int, int] | None = None
    """An index and a length in characters: earlier tool results are truncated to that length."""
    files: dict[str, list[str]] = {}
    usage: Usage = NO_USAGE


class AbortRequested(Logged, frozen=True, tag="abort_requested"):
    """A caller requested that the current run be aborted."""

    type: ClassVar[Literal["abort_requested"]] = "abort_requested"
    marker: bool = True


class RunPaused(Logged, frozen=True, tag="run_paused"):
    """The run is waiting for answers, and no process has its lease."""

    type: ClassVar[Literal["run_paused"]] = "run_paused"
    failure: Failure | None = None
    """Set if its tool calls could not proceed. They remain open, and `resume` retries them."""


class RunFinished(Logged, frozen=True, tag="run_finished"):
    """A run ended."""

    type: ClassVar[Literal["run_finished"]] = "run_finished"
    status: Status
    reason: str
    failure: Failure | None = None
    partial: str | None = None
    """The text of a reply that an abort interrupted. It is not in the history."""
    next: str | None = None
    """The id of the queued input that starts the next run immediately. It is empty if detached
    calls start that run."""


class Recorded(Logged, frozen=True, tag="recorded"):
    """An extension's custom event, such as feedback or an upload."""

    type: ClassVar[Literal["recorded"]] = "recorded"
    name: str
    data: Any = None
    id: str | None = None
    files: tuple[Media, ...] = ()


class Deleted(Logged, frozen=True, tag="deleted"):
    """The fence of a deletion. No event follows it, and the log is about to be removed."""

    type: ClassVar[Literal["deleted"]] = "deleted"
    holder: str
    """The lease of the process that is deleting the log."""


LogEvent = (
    Created
    | TenantAssigned
    | Renamed
    | InputQueued
    | InputTaken
    | InputWithdrawn
    | MessagesAdded
    | Taken
    | RunStarted
    | Prompted
    | Replied
    | ToolStarted
    | ToolFinished
    | WaitOpened
    | WaitClaimed
    | WaitAnswered
    | StateChanged
    | SectionsShown
    | TickEnded
    | ChildSpawned
    | ChildReported
    | Compacted
    | AbortRequested
    | RunPaused
    | RunFinished
    | Recorded
    | Deleted
)
