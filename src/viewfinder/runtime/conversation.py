"""The public handle on one conversation."""

import logging
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Self, TypeForm, Unpack, overload

import msgspec

from viewfinder.records.content import Json, Media, Message, ToolSpec
from viewfinder.records.errors import (
    ConversationDeletedError,
    StoreError,
    TenantMismatchError,
    UsageError,
    WaitClosedError,
)
from viewfinder.records.events import (
    Answer,
    InputMode,
    InputQueued,
    LogEvent,
    MessagesAdded,
    Pending,
    Recorded,
    Renamed,
    StateChanged,
)
from viewfinder.records.ids import TenantFilter, normalize_count, normalize_id
from viewfinder.records.info import ConversationInfo
from viewfinder.records.interchange import Prompt, to_dicts, to_messages
from viewfinder.records.live import ChannelMessage
from viewfinder.records.result import RunResult
from viewfinder.records.text import TextLike
from viewfinder.runtime.creation import CreationOptions
from viewfinder.runtime.decisions.inputs import InjectOutcome, NewInput, classify_injection
from viewfinder.runtime.decisions.waits import claim_wait
from viewfinder.runtime.deletion import is_same_log
from viewfinder.runtime.event_log import AnyEvent, DecidedEvents, EventDecider
from viewfinder.runtime.event_stream import stream_batches
from viewfinder.runtime.ids import resolve_conversation_id, resolve_input_id
from viewfinder.runtime.operations import (
    compact_conversation,
    dispatch_tool,
    fork_conversation,
    preview_request,
)
from viewfinder.runtime.options import SendOptions
from viewfinder.runtime.replay import RequestView, decode_component_state
from viewfinder.runtime.run import Run
from viewfinder.runtime.run_start import start_from_answer, start_from_input, start_from_log
from viewfinder.runtime.session import Session
from viewfinder.runtime.sessions import SessionManager
from viewfinder.runtime.state import ConversationState
from viewfinder.stores import Query
from viewfinder.tools.results import to_json, to_text
from viewfinder.tree.render_context import ContextInfo
from viewfinder.tree.state_keys import Lifetime, build_key_prefix, build_state_key

logger = logging.getLogger("viewfinder")

_NO_LIMIT = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A conversation at one moment."""

    info: ConversationInfo
    state: Json
    """The components' durable state, by key."""
    queued: Sequence[InputQueued]
    sections: Mapping[str, Json]
    """The sections meant for people, each with a `title` and a `text`."""
    context: ContextInfo
    text: str
    """What has been streamed of the reply that is being written."""


class Conversation[AgentType = Any]:
    """A cheap handle on a conversation, as `Agent.conversation` returns it.

    Every method works from any process that uses the same store. If the handle was given a
    `tenant`, every method raises `TenantMismatchError` on a conversation of another tenant.

    Attributes:
        id: The conversation's id.
        agent: The `Agent` that returned this handle.
    """

    __slots__ = ("_creation", "_get_manager", "agent", "id")

    def __init__(
        self,
        agent: AgentType,
        get_manager: Callable[[], SessionManager],
        id: str,
        creation: CreationOptions,
    ) -> None:
        self.agent = agent
        self.id = id
        self._get_manager = get_manager
        self._creation = creation

    def __repr__(self) -> str:
        return f"<conversation {self.id}>"

    @property
    def tenant(self) -> TenantFilter:
        """The `tenant` that this handle was opened with. `info().tenant` is the stored one."""
        return self._creation.tenant

    def pin(self, info: ConversationInfo) -> Self:
        """Return a handle on only the log that `info` describes. Nothing is read or written.

        The handle never starts a log. Once its log is deleted, its methods raise
        `ConversationDeletedError`, even if the id is in use again, and `delete` does nothing.

        Raises:
            UsageError: `info` describes another conversation, or one whose log has not started.
        """
        if info.id != self.id or not info.seq:
            raise UsageError(
                f"pin() takes the info of the existing conversation {self.id!r}, got id="
                f"{info.id!r} and seq={info.seq}. Pass the result of create() or info()."
            )
        self._creation.check_tenant(info)
        creation = CreationOptions(tenant=self._creation.tenant, created_at=info.created_at)
        return type(self)(self.agent, self._get_manager, self.id, creation)

    # Starting runs

    @overload
    def send[T](
        self,
        prompt: Prompt,
        *,
        schema: TypeForm[T],
        id: str | None = ...,
        steer: bool = ...,
        roles: Collection[str] = ...,
        **options: Unpack[SendOptions],
    ) -> Run[T]: ...
    @overload
    def send(
        self,
        prompt: Prompt,
        *,
        schema: None = ...,
        id: str | None = ...,
        steer: bool = ...,
        roles: Collection[str] = ...,
        **options: Unpack[SendOptions],
    ) -> Run[str]: ...
    def send(
        self,
        prompt: Prompt,
        *,
        schema: Any = None,
        id: str | None = None,
        steer: bool = False,
        roles: Collection[str] = (),
        **options: Unpack[SendOptions],
    ) -> Run[Any]:
        """Give the agent input, and return the run that answers it.

        During a run, the input is queued for a run of its own. It cancels the waits that the sender
        could answer. Any other wait is detached: it stays open, and the conversation continues.

        Args:
            prompt: Text, a list of text and media, or a list of messages.
            schema: A type. The result's `output` is a validated instance of it.
            id: An idempotency key. A repeated id is taken once, and returns the first one's run.
            steer: Whether to join a run that is in progress, instead of queueing.
            roles: The sender's roles.
            **options: The call settings, `model` and `max_ticks` for this run.

        Raises:
            UsageError: `prompt` is empty, an option is invalid, or a steer has options.
        """
        messages = to_messages(prompt)
        if not messages:
            raise UsageError("There is nothing to send. Pass some text, or call resume().")
        if steer and (options or schema):
            raise UsageError("A steer joins a run, and so has no schema or settings of its own.")
        return start_from_input(
            self._get_session(),
            self._creation,
            input_id=resolve_input_id(id),
            messages=messages,
            options=options,
            schema=schema,
            joins_run=steer,
            roles=_normalize_roles(roles),
        )

    @overload
    def resume[T](self, *, schema: TypeForm[T]) -> Run[T]: ...
    @overload
    def resume(self, *, schema: None = None) -> Run[str]: ...
    def resume(self, *, schema: Any = None) -> Run[Any]:
        """Continue an interrupted, failed, stopped or aborted run, or answer queued input.

        Args:
            schema: The type of the answer, if the run was sent with one.

        Returns:
            The run that continues. If there is nothing to do, the last run.
        """
        return start_from_log(self._get_session(), self._creation, schema)

    def answer(
        self,
        wait: str,
        *,
        approve: bool | None = None,
        value: Any = None,
        reason: TextLike | None = None,
        arguments: Json | None = None,
        remember: bool = False,
        by: str | None = None,
        roles: Collection[str] = (),
        schema: Any = None,
    ) -> Run[Any]:
        """Answer an open wait, and return the run that continues.

        If an approved call cannot run, the result has a `call_error`, and is not `done`. The owner
        withdraws a detached wait with `approve=False` and `by=`.

        Args:
            wait: The `id` of the `Pending`.
            approve: Required for an approval. For any other wait, False declines it.
            value: The answer to a wait that is not an approval.
            reason: Why it was rejected, for the model.
            arguments: Replace the arguments of an approved call.
            remember: Whether to approve this kind of call for the rest of the conversation.
            by: Who answers. Without it, the application does, and it may answer anything.
            roles: The roles of `by`.
            schema: The type of the run's answer, if it was sent with one.

        Raises:
            WaitClosedError: From the run, if the wait is not open.
            NotAllowedError: From the run, if `by` may not answer it.
        """
        if not isinstance(arguments, Mapping | None):
            raise UsageError("arguments= takes a dict of the tool's arguments.")
        answer = Answer(
            approve=approve is not False,
            value=to_json(value),
            reason=None if reason is None else to_text(reason),
            arguments=None if arguments is None else to_json({**arguments}),
            remember=bool(remember),
            by=normalize_id(by, "by="),
        )
        return start_from_answer(
            self._get_session(),
            self._creation,
            self._get_manager().subagents,
            wait_id=wait,
            answer=answer,
            approve=approve,
            roles=_normalize_roles(roles),
            schema=schema,
        )

    # Controlling a run

    async def steer(self, prompt: Prompt, *, id: str | None = None) -> None:
        """Redirect the run with `prompt`. A repeated `id` is taken once.

        When the tool in progress ends, the remaining calls are skipped and the model reads
        `prompt`. On an idle conversation, it is queued for the next run.
        """
        await self._queue_input(prompt, "steer", id)

    async def follow_up(self, prompt: Prompt, *, id: str | None = None) -> None:
        """Give the run `prompt` when it would otherwise stop. A repeated `id` is taken once."""
        await self._queue_input(prompt, "follow_up", id)

    async def add(self, prompt: Prompt, *, id: str | None = None) -> None:
        """Add `prompt`, a message or an `Event`, to the timeline without affecting any run.

        A repeated `id` is taken once. It defaults to the `Event`'s own.
        """
        event_id = getattr(prompt, "id", None) if isinstance(prompt, Message) else None
        if event_id and not id:
            id = f"event:{event_id}"
        await self._queue_input(prompt, "note", id)

    async def inject(self, prompt: Prompt, *, id: str | None = None) -> InjectOutcome:
        """Deliver `prompt` in the way that suits the status. A repeated `id` is taken once.

        Returns:
            `steered` during a run, `resumed` if the agent spoke last and a run was started, and
            otherwise `queued`.
        """
        session = self._get_session()
        messages = tuple(to_messages(prompt))
        input_id = resolve_input_id(id)
        outcome: InjectOutcome = "queued"

        async def decide_injection(state: ConversationState) -> list[LogEvent]:
            nonlocal outcome
            outcome = classify_injection(state)
            new_input = NewInput(input_id, messages, "send" if outcome == "resumed" else "steer")
            return await session.decide_input(state, new_input, self._creation)

        await session.commit(decide_injection)
        if session.state.info.status == "running":
            session.ensure_executor()
        return outcome

    async def abort(self, *, marker: bool = True) -> bool:
        """Stop the run, whichever process has it. Return False if there was none.

        Args:
            marker: Whether the model is told, in the next run, that it was interrupted.
        """
        return await self._verify_access() and await self._get_session().abort_run(
            marker=marker, created_at=self._creation.created_at
        )

    async def claim(self, wait: str, by: str, *, timeout: float | None = None) -> bool:
        """Make `by` the one party that acts on `wait`. Return False if it is claimed or closed.

        Args:
            timeout: Seconds until a new deadline. If a claimed wait expires, the model is told
                that its outcome is unknown.
        """
        session = self._get_session()
        by = normalize_id(by, "by=")
        try:
            events = await self._commit(lambda state: claim_wait(state, wait, by, timeout))
        except WaitClosedError:
            return False
        session.services.timers.set_deadline(self.id, session.state.info.deadline)
        return bool(events)

    async def wait_for_idle(self) -> ConversationInfo:
        """Wait until the conversation is idle or waiting for an answer, and return its info."""
        session = self._get_session()
        if not await self._verify_access():
            return ConversationInfo(self.id)
        await session.wait_until_idle()
        self._creation.check_access(session.state.info)
        return session.state.info

    # Reading

    async def info(self) -> ConversationInfo:
        """Return the owner, title, status and open waits."""
        return (await self._read_state()).info

    async def pending(self) -> list[Pending]:
        """Return the open waits, those of sub-agents included."""
        return list((await self.info()).pending)

    async def snapshot(self) -> Snapshot:
        """Return the state, queued input, usage and streamed text at this moment."""
        session = self._get_session()
        state = await self._read_state()
        return Snapshot(
            info=state.info,
            state=decode_component_state(state.component_state),
            queued=list(state.inputs.queue.values()),
            sections=dict(state.shown_sections),
            context=state.context_info,
            text=session.log.streamed_text.text,
        )

    async def messages(self) -> list[Message]:
        """Return the whole history, whatever the tree renders or compaction has cut."""
        return list((await self._read_state()).transcript.history)

    async def runs(self) -> list[RunResult[str]]:
        """Return the result of each finished run, oldest first."""
        state = await self._read_state()
        return [state.build_result(run) for run in state.runs.all if run.ending]

    async def children(self) -> list[ConversationInfo]:
        """Return the conversations of its sub-agents, newest first."""
        if not await self._verify_access():
            return []
        return await self._get_session().log.store.find(Query(parent=self.id, limit=_NO_LIMIT))

    async def log(self, after: int = 0) -> list[LogEvent]:
        """Return the events with a `seq` above `after`.

        They include prompts and state, so they are not for end users.
        """
        after = normalize_count(after, "after=")
        if not await self._verify_access():
            return []
        return await self._get_session().log.read_events(after)

    async def events(self, after: int = 0) -> AsyncGenerator[AnyEvent]:
        """Yield the log after the `seq` `after`, the text streamed so far, and then new events.

        Raises:
            LaggingError: The reader has fallen too far behind.
        """
        async with aclosing(self.batches(after)) as batches:
            async for batch in batches:
                for event in batch:
                    yield event

    def batches(self, after: int = 0) -> AsyncGenerator[list[AnyEvent]]:
        """Like `events`, but yield all the events that are ready as one list."""
        return stream_batches(self._get_session(), self._creation, normalize_count(after, "after="))

    async def records(self, name: str) -> list[Recorded]:
        """Return what `record` has logged under `name`, oldest first."""
        return list((await self._read_state()).records.get(name, ()))

    async def export_messages(self) -> list[Json]:
        """Return the history as OpenAI-style dicts, which `import_messages` reads."""
        return to_dicts(await self.messages())

    async def preview(self, prompt: Prompt = ()) -> RequestView:
        """Return the request that sending `prompt` would make. It calls no model, logs nothing."""
        return await preview_request(self._get_session(), to_messages(prompt), self._creation)

    async def commands(self) -> list[ToolSpec]:
        """Return the rendered tools whose audience is the user."""
        session = self._get_session()
        await self._read_state()
        async with session.render_outside_run() as rendered:
            tools = rendered.frame.tools.values()
            return [tool.spec for tool in tools if tool.options.get("audience") == "user"]

    # Writing

    async def create(self) -> ConversationInfo:
        """Start the log now if it has not started, rather than at the first input."""
        await self._append_events()
        return self._get_session().state.info

    async def import_messages(self, messages: Sequence[Message | Mapping[str, Any]]) -> None:
        """Add `messages`, as `Message` objects or OpenAI-style dicts, to the history.

        Raises:
            UsageError: The conversation is not idle, or a message is a system message.
        """
        session = self._get_session()
        event = MessagesAdded(tuple(to_messages(list(messages))))

        def decide_import(state: ConversationState) -> list[LogEvent]:
            if state.info.status != "idle":
                raise UsageError("Messages cannot be imported during a run. Use add(), or wait.")
            return [*session.build_created_events(state, self._creation), event]

        await self._commit(decide_import)

    async def set_state(
        self,
        name: str,
        value: Any,
        *,
        keys: Sequence[str | int] = (),
        lifetime: Lifetime = "conversation",
    ) -> None:
        """Set the state `name` to `value` from outside the tree.

        Args:
            keys: The keys of the elements from the root down to the state's component.
            lifetime: The lifetime that `use_state` gives the state.
        """
        key = build_state_key(build_key_prefix(keys), name, lifetime)
        await self._append_events(StateChanged({key: msgspec.json.encode(to_json(value)).decode()}))

    async def record(
        self, name: str, data: Any = None, *, id: str | None = None, files: Sequence[Media] = ()
    ) -> bool:
        """Log JSON `data` and `files` under `name`. The model does not see them.

        Returns:
            False, and logs nothing, if `id` has been recorded before.
        """
        session = self._get_session()
        event = Recorded(
            name=to_text(name), data=to_json(data), id=normalize_id(id, "An id"), files=tuple(files)
        )

        def decide_record(state: ConversationState) -> list[LogEvent]:
            if event.id in state.records_by_id:
                return []
            return [*session.build_created_events(state, self._creation), event]

        return bool(await self._commit(decide_record))

    def publish(self, channel: str, data: Any = None) -> None:
        """Send JSON `data` on `channel` to the conversation's current readers. It is not logged."""
        session = self._get_session()
        message = ChannelMessage(channel, to_json(data))
        is_pin_loaded = is_same_log(session.state.info, self._creation.created_at)
        if is_pin_loaded or not self._creation.is_restricted:
            session.log.emit_event(message)
            return
        self._creation.check_tenant(session.state.info)

        async def verify_and_emit() -> None:  # The loaded state may be stale or empty.
            try:
                self._creation.check_access((await session.log.refresh()).info)
            except ConversationDeletedError:
                pass  # Its readers have ended.
            except (TenantMismatchError, StoreError) as error:
                logger.warning("A message on the channel %r was dropped. %s", channel, error)
            else:
                session.log.emit_event(message)

        session.services.tasks.spawn(verify_and_emit())

    async def rename(self, title: TextLike) -> None:
        """Set the `title`, which by default is the start of the first message."""
        await self._append_events(Renamed(to_text(title)))

    async def dispatch(
        self, name: str, arguments: Json | None = None, *, roles: Collection[str] | None = None
    ) -> Any:
        """Call the rendered tool `name` with `arguments`, and return what it returns.

        The model, approvals and the timeline are bypassed.

        Args:
            roles: For a call on someone's behalf, that person's roles.

        Raises:
            ToolError: A policy denied the call, or the tool raised it.
            NotAllowedError: The call needs the approval of a role that is not in `roles`.
        """
        return await dispatch_tool(
            self._get_session(), name, arguments or {}, creation=self._creation, roles=roles
        )

    async def compact(self) -> bool:
        """Summarise the history now. Return False if there was nothing to summarise."""
        return await self._verify_access() and await compact_conversation(
            self._get_session(), self._creation
        )

    async def fork(
        self,
        id: str | None = None,
        *,
        tick: int | None = None,
        seq: int | None = None,
        keep_owner: bool = True,
    ) -> Self:
        """Copy the log to a new, idle conversation, and return its handle.

        Args:
            id: The new conversation's id. By default, a random one.
            tick: Copy up to the end of this tick, counted over the whole conversation.
            seq: Copy up to the event with this `seq`.
            keep_owner: With False, the fork belongs to no user. It keeps the tenant.

        Raises:
            UsageError: `id` exists, or this conversation or `tick` does not.
        """
        fork_id = resolve_conversation_id(id)
        session = self._get_session()
        await fork_conversation(
            session, self._creation, fork_id, tick=tick, seq=seq, keep_owner=keep_owner
        )
        creation = CreationOptions(tenant=self._creation.tenant)
        return type(self)(self.agent, self._get_manager, fork_id, creation)

    async def delete(self) -> None:
        """Abort any run, and remove the log with its files and its sub-agents' logs.

        Work in progress, in any process, cannot restore it. A later `send` starts a new log.
        """
        await self._get_manager().delete_conversation(self.id, self._creation)

    def _get_session(self) -> Session:
        return self._get_manager().get_session(self.id)

    async def _read_state(self) -> ConversationState:
        state = await self._get_session().read_state()
        self._creation.check_access(state.info)
        return state

    async def _verify_access(self) -> bool:
        """Check the handle's tenant and pin, if it has any, and return whether to proceed.

        False means that the log has not started, so another tenant could start it at any moment.
        """
        return not self._creation.is_restricted or (await self._read_state()).info.seq > 0

    async def _commit(self, decide: EventDecider) -> Sequence[LogEvent]:
        def check_and_decide(state: ConversationState) -> DecidedEvents:
            self._creation.check_access(state.info)
            return decide(state)

        return await self._get_session().commit(check_and_decide)

    async def _append_events(self, *events: LogEvent) -> None:
        session = self._get_session()
        await session.commit(
            lambda state: [*session.build_created_events(state, self._creation), *events]
        )

    async def _queue_input(self, prompt: Prompt, mode: InputMode, id: str | None) -> None:
        session = self._get_session()
        new_input = NewInput(resolve_input_id(id), tuple(to_messages(prompt)), mode)
        await session.commit(lambda state: session.decide_input(state, new_input, self._creation))


def _normalize_roles(roles: Collection[str]) -> tuple[str, ...]:
    return (roles,) if isinstance(roles, str) else tuple(map(to_text, roles))
