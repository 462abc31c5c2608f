"""The native protocol: every request body, response body and event.

The OpenAPI document and the TypeScript types are generated from these structs. What the server
sends has no optional fields: a missing value is null. To print the JSON Schema, run
`python -m viewfinder.gateway.schema`.
"""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

Json = dict[str, Any]
Id = Annotated[str, Meta(min_length=1, max_length=200)]
Status = Literal["idle", "running", "waiting"]
Outcome = Literal["ok", "error", "denied", "skipped", "unknown", "pending"]
MessageState = Literal["queued", "steering", "done", "aborted"]
Rating = Literal["positive", "negative"]
Reason = Literal["inaccurate", "incomplete", "information_not_found", "technical_issue"]
ErrorCode = Literal[
    "bad_request",
    "unauthenticated",
    "forbidden",
    "not_found",
    "method_not_allowed",
    "wait_closed",
    "user_changed",
    "too_large",
    "unsupported_file",
    "rate_limited",
    "unavailable",
    "internal",
]


class Shape(Struct, frozen=True):
    """The base class of every struct in the protocol."""


# Request bodies. Unknown fields are ignored.


class NewConversation(Shape, frozen=True):
    agent: str | None = None


class Rename(Shape, frozen=True):
    title: Annotated[str, Meta(min_length=1, max_length=200)]


class SendMessage(Shape, frozen=True):
    """A user message. A repeated `id` is logged once. During a run, the message is queued for its
    own run, or with `steer` joins the current one. `files` are the ids of uploads."""

    text: str = ""
    id: Id | None = None
    steer: bool = False
    files: Annotated[list[Id], Meta(max_length=20)] = []
    page: Any = None


class AnswerWait(Shape, frozen=True):
    """An approval needs `approve`. Any other wait takes a `value`, or `approve: false`."""

    id: Id
    approve: bool | None = None
    value: Any = None
    reason: str | None = None
    arguments: Json | None = None
    remember: bool = False


class Abort(Shape, frozen=True):
    """With `message`, only that message's run is aborted, or it is withdrawn if queued."""

    message: Id | None = None


class GiveFeedback(Shape, frozen=True):
    """A rating of the assistant message with the id `message`, or else of the last one."""

    rating: Rating
    message: Id | None = None
    reasons: Annotated[list[Reason], Meta(max_length=4)] = []
    comment: Annotated[str, Meta(max_length=5000)] = ""


class Publish(Shape, frozen=True):
    data: Any = None


class RunCommand(Shape, frozen=True):
    arguments: Json = {}


# Response bodies, and the structs that they contain.


class Attachment(Shape, frozen=True):
    """A file, at `/conversations/{conversation}/files/{id}`. Show it inline only if `is_image`,
    which means that its bytes are a PNG, JPEG, GIF or WebP."""

    id: str
    name: str
    media_type: str
    size: int
    is_image: bool


class Source(Shape, frozen=True):
    title: str
    url: str | None
    id: str | None


class ToolActivity(Shape, frozen=True):
    """One tool call. `arguments` and `result` are null unless the gateway shares this tool.
    `shared` is the value that the tool passed to `context.share`."""

    id: str
    name: str
    status: Literal["queued", "running", "waiting"] | Outcome
    arguments: Json | None
    result: str | None
    shared: Any


class ChatMessage(Shape, frozen=True):
    """One input, or one reply of the model. A run with tools has consecutive replies: show them
    as one turn, with all their `sources`. `state` is `aborted` for the text of an aborted run."""

    id: str
    role: Literal["user", "assistant"]
    text: str
    created_at: float
    state: MessageState
    reasoning: str
    attachments: list[Attachment]
    tools: list[ToolActivity]
    sources: list[Source]
    rating: Rating | None


class OpenWait(Shape, frozen=True):
    """An approval, a question, a form or a call to a browser. `call` is the `ToolActivity` that
    waits. `arguments` and `data` are null unless this user `can_answer`. A `detached` wait does not
    block the conversation, and its owner may withdraw it by answering `approve: false`."""

    id: str
    conversation: str
    call: str
    name: str
    kind: str
    arguments: Json | None
    data: Any
    role: str | None
    deadline: float | None
    claimed_by: str | None
    can_answer: bool
    owner: str | None
    opened_at: float
    detached: bool


class ShownSection(Shape, frozen=True):
    """A section whose audience includes the user."""

    title: str | None
    text: str


class TokenUsage(Shape, frozen=True):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int


class ContextUse(Shape, frozen=True):
    """The token count of the last model call, and the size of the model's context window."""

    tokens: int
    window: int | None


class RunFailure(Shape, frozen=True):
    """The category of a run's failure, with a fixed message. The server logs the details."""

    code: Literal["model_unavailable", "model_busy", "context_full", "internal"]
    message: str


class ConversationSummary(Shape, frozen=True):
    id: str
    agent: str
    title: str
    status: Status
    created_at: float
    updated_at: float


class ConversationStatus(ConversationSummary, frozen=True):
    """A conversation's state at `cursor`. The events after `replay_from` include all of its
    latest run, or of the run that takes the message named in the query."""

    cursor: int
    pending: list[OpenWait]
    replay_from: int


class ConversationView(ConversationSummary, frozen=True):
    """A conversation up to `cursor`. Read its events after that to stay current. `queued` holds
    the messages that no run has taken yet. `error` is set if the last run failed."""

    cursor: int
    messages: list[ChatMessage]
    queued: list[ChatMessage]
    pending: list[OpenWait]
    suggestions: list[str]
    sections: dict[str, ShownSection]
    context: ContextUse
    error: RunFailure | None


class ConversationPage(Shape, frozen=True):
    """Most recently updated first. Pass `next` as `?before=` for the next page."""

    conversations: list[ConversationSummary]
    next: str | None


class WaitList(Shape, frozen=True):
    """Oldest first. Pass `next` as `?after=` for the next page."""

    pending: list[OpenWait]
    next: str | None


class AgentSummary(Shape, frozen=True):
    name: str
    description: str


class AgentList(Shape, frozen=True):
    agents: list[AgentSummary]
    default: str


class Command(Shape, frozen=True):
    """A tool whose audience is the user. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Json


class CommandList(Shape, frozen=True):
    commands: list[Command]


class CommandResult(Shape, frozen=True):
    result: Any


class Accepted(Shape, frozen=True):
    """The id of the logged or rated message."""

    id: str


class Answered(Shape, frozen=True):
    """The id of the answered wait. `call_error` says why an approved call cannot run. It is null
    if the call has started, or has not been tried within two seconds."""

    id: str
    call_error: str | None


class CurrentUser(Shape, frozen=True):
    """A user is identified by `tenant` and `id` together."""

    id: str
    tenant: str | None


class Aborted(Shape, frozen=True):
    """`aborted` is false if there was no run to abort."""

    aborted: bool


class Ok(Shape, frozen=True):
    ok: bool


class ErrorDetail(Shape, frozen=True):
    code: ErrorCode
    message: str


class ErrorBody(Shape, frozen=True):
    """The body of every response whose status is 400 or above."""

    error: ErrorDetail


# Events. The docstrings say how a client applies each one to its `ConversationView`.


class Logged(Shape, frozen=True, tag_field="type"):
    """An event of the log. `seq` is its cursor, which increases, but not always by one."""

    seq: int


class InputQueued(Logged, frozen=True, tag="input_queued"):
    """Add `message` to `queued` and clear the suggestions. `starts` sets the status `running`."""

    type: ClassVar[Literal["input_queued"]] = "input_queued"
    message: ChatMessage
    starts: bool


class InputTaken(Logged, frozen=True, tag="input_taken"):
    """Move `ids` from `queued` to the end of `messages`, as `done`. Ignore unknown ids."""

    type: ClassVar[Literal["input_taken"]] = "input_taken"
    ids: list[str]


class InputWithdrawn(Logged, frozen=True, tag="input_withdrawn"):
    """Remove the message `id` from `queued`."""

    type: ClassVar[Literal["input_withdrawn"]] = "input_withdrawn"
    id: str


class MessagesAdded(Logged, frozen=True, tag="messages_added"):
    """Append `messages`, which the application imported."""

    type: ClassVar[Literal["messages_added"]] = "messages_added"
    messages: list[ChatMessage]


class RunStarted(Logged, frozen=True, tag="run_started"):
    """Set the status to `running`, and clear the error."""

    type: ClassVar[Literal["run_started"]] = "run_started"


class Replied(Logged, frozen=True, tag="replied"):
    """Append `message`, which replaces the streamed text and reasoning."""

    type: ClassVar[Literal["replied"]] = "replied"
    message: ChatMessage
    usage: TokenUsage
    context: ContextUse


class ToolStarted(Logged, frozen=True, tag="tool_started"):
    """Set the status of `call` to `running`."""

    type: ClassVar[Literal["tool_started"]] = "tool_started"
    call: str
    name: str
    arguments: Json | None


class ToolFinished(Logged, frozen=True, tag="tool_finished"):
    """Set the status of `call` to `outcome`, remove its waits, and add `sources` to its message.
    The outcome `pending` is provisional, and marks the waits `detached` instead."""

    type: ClassVar[Literal["tool_finished"]] = "tool_finished"
    call: str
    name: str
    outcome: Outcome
    result: str | None
    shared: Any
    sources: list[Source]


class WaitOpened(Logged, frozen=True, tag="wait_opened"):
    """Add `wait` to `pending`, and set the status of its call to `waiting`."""

    type: ClassVar[Literal["wait_opened"]] = "wait_opened"
    wait: OpenWait


class WaitClaimed(Logged, frozen=True, tag="wait_claimed"):
    """Set the wait's `claimed_by` and `deadline`."""

    type: ClassVar[Literal["wait_claimed"]] = "wait_claimed"
    id: str
    by: str
    deadline: float | None


class WaitAnswered(Logged, frozen=True, tag="wait_answered"):
    """Remove the wait `id`. If it was detached or the status was `waiting`, set `running`."""

    type: ClassVar[Literal["wait_answered"]] = "wait_answered"
    id: str
    approve: bool
    expired: bool


class RunPaused(Logged, frozen=True, tag="run_paused"):
    """Set the status to `waiting`, and set the error. A run with an error must be resumed."""

    type: ClassVar[Literal["run_paused"]] = "run_paused"
    error: RunFailure | None


class RunFinished(Logged, frozen=True, tag="run_finished"):
    """Discard the streamed text, and append `partial` if there is one. Set the status to
    `idle`, unless `more` is true: then queued input starts another run immediately."""

    type: ClassVar[Literal["run_finished"]] = "run_finished"
    status: Literal["done", "stopped", "aborted", "failed"]
    reason: str
    error: RunFailure | None
    partial: ChatMessage | None
    more: bool


class Renamed(Logged, frozen=True, tag="renamed"):
    type: ClassVar[Literal["renamed"]] = "renamed"
    title: str


class SectionsShown(Logged, frozen=True, tag="sections_shown"):
    """Merge `changes` into `sections`. A null value removes its section."""

    type: ClassVar[Literal["sections_shown"]] = "sections_shown"
    changes: dict[str, ShownSection | None]


class Cited(Logged, frozen=True, tag="cited"):
    """Add `sources` to the last assistant message."""

    type: ClassVar[Literal["cited"]] = "cited"
    sources: list[Source]


class Suggested(Logged, frozen=True, tag="suggested"):
    """Replace the suggested replies."""

    type: ClassVar[Literal["suggested"]] = "suggested"
    suggestions: list[str]


class Rated(Logged, frozen=True, tag="rated"):
    """Set the rating of the message with the id `message`."""

    type: ClassVar[Literal["rated"]] = "rated"
    message: str
    rating: Rating


class Live(Shape, frozen=True, tag_field="type"):
    """An event that is not logged, and so has no cursor."""

    seq: ClassVar[None] = None


class Connected(Live, frozen=True, tag="connected"):
    """The first event of every stream. Discard the streamed text, which is sent again."""

    type: ClassVar[Literal["connected"]] = "connected"


class TextDelta(Live, frozen=True, tag="text_delta"):
    type: ClassVar[Literal["text_delta"]] = "text_delta"
    text: str


class ReasoningDelta(Live, frozen=True, tag="reasoning_delta"):
    type: ClassVar[Literal["reasoning_delta"]] = "reasoning_delta"
    text: str


class TextReset(Live, frozen=True, tag="text_reset"):
    """Discard the streamed text and reasoning: the reply starts again."""

    type: ClassVar[Literal["text_reset"]] = "text_reset"


class Retrying(Live, frozen=True, tag="retrying"):
    """A model call failed, and is retried in `delay` seconds."""

    type: ClassVar[Literal["retrying"]] = "retrying"
    attempt: int
    delay: float


class ToolProgress(Live, frozen=True, tag="tool_progress"):
    type: ClassVar[Literal["tool_progress"]] = "tool_progress"
    call: str
    name: str
    text: str
    data: Any


class ChildStep(Live, frozen=True, tag="child_step"):
    """The sub-agent of `call` started the tool `name`."""

    type: ClassVar[Literal["child_step"]] = "child_step"
    call: str
    agent: str
    name: str


class ChannelMessage(Live, frozen=True, tag="channel_message"):
    type: ClassVar[Literal["channel_message"]] = "channel_message"
    channel: str
    data: Any


ClientEvent = (
    InputQueued
    | InputTaken
    | InputWithdrawn
    | MessagesAdded
    | RunStarted
    | Replied
    | ToolStarted
    | ToolFinished
    | WaitOpened
    | WaitClaimed
    | WaitAnswered
    | RunPaused
    | RunFinished
    | Renamed
    | SectionsShown
    | Cited
    | Suggested
    | Rated
    | Connected
    | TextDelta
    | ReasoningDelta
    | TextReset
    | Retrying
    | ToolProgress
    | ChildStep
    | ChannelMessage
)


# WebSocket frames. One socket multiplexes the same requests as HTTP.


class SocketRequest(Shape, frozen=True):
    """One request. `token` replaces the Authorization header, which a browser cannot set. The
    method `CANCEL` ends the stream that was opened with this `id`."""

    id: int
    method: str
    path: str = ""
    body: Any = None
    token: str | None = None


class SocketResponse(Shape, frozen=True):
    """The last frame for a request. For a stream, it is sent at the end, with a null `body`."""

    id: int
    status: int
    body: Any


class SocketEvents(Shape, frozen=True):
    """Events of the stream that was opened with this `id`."""

    id: int
    events: list[ClientEvent]
