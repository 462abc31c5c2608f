"""The operations on conversations that all protocols share, with the limits that apply to them."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any
from weakref import WeakValueDictionary

from viewfinder import Conversation, Media, NotAllowedError, Run, Snapshot, WaitClosedError
from viewfinder.gateway.auth import Auth, User
from viewfinder.gateway.errors import (
    BadRequestError,
    ForbiddenError,
    RateLimitError,
    TooLargeError,
    WaitConflictError,
)
from viewfinder.gateway.ids import to_input_id
from viewfinder.gateway.limits import Limits, RateLimits
from viewfinder.gateway.projector import SharingPolicy
from viewfinder.gateway.protocol import AnswerWait
from viewfinder.gateway.registry import AgentRegistry
from viewfinder.gateway.streams import StreamRegistry
from viewfinder.gateway.tasks import BackgroundTasks
from viewfinder.gateway.token_usage import TokenUsageTracker
from viewfinder.gateway.transcript import TranscriptCache
from viewfinder.kit.page import publish_manifest


class Service:
    """The configuration and state that the endpoints of one gateway share."""

    def __init__(
        self, registry: AgentRegistry, auth: Auth | None, limits: Limits, sharing: SharingPolicy
    ) -> None:
        self.registry = registry
        self.auth = auth
        self.limits = limits
        self.sharing = sharing
        self.rate_limits = RateLimits(limits)
        self.streams = StreamRegistry(limits)
        self.transcripts = TranscriptCache()
        self._tasks = BackgroundTasks()
        self._token_usage = TokenUsageTracker(self.rate_limits.model_tokens, self._tasks)
        self._conversation_locks = WeakValueDictionary[str, asyncio.Lock]()

    def get_conversation_lock(self, chat: Conversation) -> asyncio.Lock:
        """Return the per-conversation lock that makes a limit check and its write atomic."""
        return self._conversation_locks.setdefault(chat.id, asyncio.Lock())

    async def send_message(
        self,
        user: User,
        chat: Conversation,
        *,
        message_id: str,
        text: str,
        files: Sequence[Media] = (),
        steer: bool = False,
        page: object = None,
    ) -> Conversation:
        """Log a user's message, and return without waiting for its run.

        Args:
            user: The sender, whose rate limits apply.
            chat: The conversation, which is created if it is new.
            message_id: The client's id for the message. A repeated id logs nothing.
            text: The message's text.
            files: The message's attachments.
            steer: Whether to join the run in progress instead of queueing a new run.
            page: The state of the sender's browser tab, if it has one.

        Returns:
            A handle that is pinned to the log that took the message.

        Raises:
            Refusal: The message is empty or too long, the queue is full, or a rate is exceeded.
        """
        if not text.strip() and not files:
            raise BadRequestError("The message is empty. Send some text, or a file.")
        if len(text) > self.limits.body_bytes:
            raise TooLargeError(f"A message has {self.limits.body_bytes:,} characters at most.")
        input_id = to_input_id(message_id)
        async with self.get_conversation_lock(chat):
            snapshot = await self._check_rate_limits(user, chat)
            self._check_queue_capacity(snapshot, input_id)
            chat = chat.pin(snapshot.info if snapshot.info.seq else await chat.create())
            await publish_manifest(chat, page, input_id)
            prompt = [text, *files] if text else files
            await chat.send(prompt, id=input_id, steer=steer, roles=user.roles).accepted()
        self.track_token_usage(chat, snapshot)
        return chat

    async def resume_run(self, user: User, chat: Conversation) -> None:
        """Resume the last run of `chat`, or raise `RateLimitError` if `user` exceeds a rate."""
        snapshot = await self._check_rate_limits(user, chat)
        await chat.resume().accepted()
        self.track_token_usage(chat, snapshot)

    async def answer_wait(self, user: User, chat: Conversation, answer: AnswerWait) -> Run[Any]:
        """Log the `answer` of `user` to an open wait of `chat`, and return the run that continues.

        Raises:
            WaitConflictError: The wait is not open.
            BadRequestError: The wait is an approval, and `answer.approve` is None.
            ForbiddenError: The wait requires a role that `user` does not have.
        """
        snapshot = await chat.snapshot()
        wait = next((wait for wait in snapshot.info.pending if wait.id == answer.id), None)
        if wait is None:
            raise WaitConflictError()
        if wait.kind == "approval" and answer.approve is None:
            raise BadRequestError('An approval needs "approve": true or false.')
        run = chat.answer(
            answer.id,
            approve=answer.approve,
            value=answer.value,
            reason=answer.reason,
            arguments=answer.arguments,
            remember=answer.remember,
            by=user.id,
            roles=user.roles,
        )
        try:
            await run.accepted()
        except WaitClosedError:
            raise WaitConflictError() from None
        except NotAllowedError as error:
            raise ForbiddenError(str(error)) from None
        self.track_token_usage(chat, snapshot)
        return run

    async def delete_conversation(self, chat: Conversation) -> None:
        """Abort any run of `chat`, and delete it."""
        # The usage is in the log, so it must be charged before the log is deleted.
        await self._token_usage.abort_and_charge(chat)
        await chat.delete()
        self.transcripts.evict_transcript(chat.id)

    def track_token_usage(self, chat: Conversation, baseline: Snapshot) -> None:
        """Charge the owner for the tokens that `chat` uses from `baseline` until it is idle."""
        self._token_usage.start_tracking(chat, baseline)

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `coroutine` in the background until the gateway closes, and return its task."""
        return self._tasks.start_task(coroutine)

    async def stop_tasks(self) -> None:
        """Close the streams, and cancel the worker and the other background tasks."""
        self.streams.close_streams()
        await self._tasks.cancel_tasks()

    async def aclose(self) -> None:
        """Stop the tasks, and release unfinished runs to another process or the next start."""
        await self.stop_tasks()
        await asyncio.gather(*(agent.aclose() for agent in self.registry.unique_agents))

    async def _check_rate_limits(self, user: User, chat: Conversation) -> Snapshot:
        """Count one message, check the token limit, and return the snapshot used for the check."""
        self.rate_limits.messages.acquire_tokens(user.key)
        snapshot = await chat.snapshot()
        # A conversation whose queue is never empty is never idle, so it is also charged here.
        self._token_usage.charge_usage(snapshot)
        self.rate_limits.model_tokens.check_tokens(user.key)
        return snapshot

    def _check_queue_capacity(self, snapshot: Snapshot, input_id: str) -> None:
        queued_count = len(snapshot.queued)
        # After an abort, the queue of an idle conversation advances only when a message arrives.
        if queued_count < self.limits.queued_messages or snapshot.info.status == "idle":
            return
        if all(queued_input.id != input_id for queued_input in snapshot.queued):
            message = f"{queued_count} messages are waiting already. Wait for the answer."
            raise RateLimitError(message)
