"""A handle on one conversation of a gateway."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any

from viewfinder import (
    ConversationInfo,
    Media,
    Message,
    Pending,
    Prompt,
    ToolSpec,
    UsageError,
    to_json,
    to_messages,
)
from viewfinder.client.connection import GatewayConnection, GatewayError, QueryParams
from viewfinder.client.conversion import to_event, to_info, to_message
from viewfinder.client.run import RemoteRun, RunLocator
from viewfinder.events import AnyEvent, TextReset
from viewfinder.gateway import protocol
from viewfinder.gateway.ids import generate_message_id


class RemoteConversation:
    """A conversation on a gateway, with the methods of `Conversation` that a user may call.

    Get one from `RemoteAgent.conversation`. Any request may raise `GatewayError`.

    Attributes:
        id: The conversation's id. The gateway assigns it, so for a new conversation it is empty
            until the first request.
    """

    def __init__(self, connection: GatewayConnection, agent_key: str | None, id: str) -> None:
        self.id = id
        self._connection = connection
        self._agent_key = agent_key
        self._create_lock = asyncio.Lock()
        self._send_lock = asyncio.Lock()
        """Makes messages arrive in the order of the calls that send them."""

    def __repr__(self) -> str:
        return f"<remote conversation {self.id}>"

    def send(self, prompt: Prompt, *, id: str | None = None, steer: bool = False) -> RemoteRun:
        """Send a message, and return the run that answers it.

        Args:
            prompt: Text and files.
            id: The message's id. A repeated id logs nothing, and returns the original run.
            steer: Whether to join the run in progress instead of queueing a new run.

        Raises:
            UsageError: `prompt` has a message that is not the user's, or a file given by URL.
        """
        return self._create_run(self._submit_message(_parse_prompt(prompt), id, steer=steer))

    async def steer(self, prompt: Prompt, *, id: str | None = None) -> None:
        """Add `prompt` to the run in progress, or start a run. `id` is the same as for `send`."""
        await self._submit_message(_parse_prompt(prompt), id, steer=True)

    def answer(
        self,
        wait: str,
        *,
        approve: bool | None = None,
        value: Any = None,
        reason: str | Template | None = None,
        arguments: protocol.Json | None = None,
        remember: bool = False,
    ) -> RemoteRun:
        """Answer an open wait, and return the run that continues.

        The run raises `WaitClosedError` if the wait is not open, and `NotAllowedError` if the user
        lacks its role. If an approved call cannot run, the result has a `call_error`.

        Args:
            wait: The wait's id.
            approve: Whether to approve the call. False also declines any other kind of wait.
            value: The answer to a question or a form.
            reason: The reason for declining, which the model sees.
            arguments: Replacement arguments for an approved call.
            remember: Whether to approve this tool's later calls in the conversation too.
        """
        answer = protocol.AnswerWait(
            id=wait,
            approve=approve,
            value=value,
            reason=to_json(reason),
            arguments=arguments,
            remember=remember,
        )
        return self._create_run(self._submit_answer(answer))

    def resume(self) -> RemoteRun:
        """Resume a run that failed, stopped or was aborted, or return the run in progress."""
        return self._create_run(self._submit_resume())

    async def abort(self, *, message: str | None = None) -> bool:
        """Abort the current run, or only that of the message with the id `message`.

        Returns:
            Whether a run was aborted or a queued message was withdrawn.
        """
        body = protocol.Abort(message=message)
        return (await self._send_request("POST", ["abort"], protocol.Aborted, body=body)).aborted

    async def events(self, after: int = 0, *, until: int | None = None) -> AsyncGenerator[AnyEvent]:
        """Yield the logged events after the cursor `after`, and then each new event.

        The iteration ends at the cursor `until`, or when the conversation is deleted.
        """
        async with aclosing(self.batches(after, until=until)) as batches:
            async for batch in batches:
                for event in batch:
                    yield event

    async def batches(
        self, after: int = 0, *, until: int | None = None
    ) -> AsyncGenerator[list[AnyEvent]]:
        """Like `events`, but yield the events that arrive together as one list."""
        if until is not None and until <= after:
            return
        converter = _StreamConverter()
        has_connected = False
        try:
            stream = self._connection.stream_events(await self._ensure_created(), after, until)
            async with aclosing(stream):
                async for client_events in stream:
                    has_connected = True
                    if batch := converter.convert_events(client_events):
                        yield batch
        except GatewayError as error:
            was_deleted = has_connected and error.status == 404
            if not was_deleted:
                raise

    async def wait_for_idle(self) -> ConversationInfo:
        """Wait until the conversation's status is `idle` or `waiting`, and return its info."""
        info = await self.info()
        while info.status == "running":
            async with aclosing(self.events(info.seq)) as events:
                async for event in events:
                    if event.type in ("run_finished", "run_paused"):
                        break
            info = await self.info()
        return info

    async def create(self) -> ConversationInfo:
        """Create the conversation if it is new, and return its info."""
        return await self.info()

    async def view(self) -> protocol.ConversationView:
        """Return all that the gateway shows, including message ids, ratings and suggestions."""
        return await self._send_request("GET", [], protocol.ConversationView)

    async def info(self) -> ConversationInfo:
        """Return the conversation's title, status and open waits."""
        return to_info(await self._fetch_status())

    async def pending(self) -> list[Pending]:
        """Return the open waits."""
        return list((await self.info()).pending)

    async def messages(self) -> list[Message]:
        """Return the user and assistant messages. Tool results stay on the server."""
        view = await self.view()
        return [to_message(message) for message in view.messages if message.state == "done"]

    async def commands(self) -> list[ToolSpec]:
        """Return the rendered tools whose audience is the user."""
        response = await self._send_request("GET", ["commands"], protocol.CommandList)
        return [
            ToolSpec(command.name, command.description, command.parameters)
            for command in response.commands
        ]

    async def dispatch(self, name: str, arguments: protocol.Json | None = None) -> Any:
        """Call the command `name` with `arguments`, and return its result as JSON."""
        body = protocol.RunCommand(arguments=arguments or {})
        response = await self._send_request(
            "POST", ["commands", name], protocol.CommandResult, body=body
        )
        return response.result

    async def feedback(
        self,
        rating: protocol.Rating,
        *,
        message: str | None = None,
        reasons: Sequence[protocol.Reason] = (),
        comment: str | Template = "",
    ) -> str:
        """Rate a reply, and return its id.

        Args:
            rating: "positive" or "negative".
            message: The reply's id. By default the last reply.
            reasons: The categories of what was wrong.
            comment: Free text.
        """
        body = protocol.GiveFeedback(
            rating=rating, message=message, reasons=list(reasons), comment=to_json(comment)
        )
        return (await self._send_request("POST", ["feedback"], protocol.Accepted, body=body)).id

    async def publish(self, channel: str, data: Any = None) -> None:
        """Send the JSON `data` on `channel` to the conversation's open streams, without logging."""
        body = protocol.Publish(data=data)
        await self._send_request("POST", ["channels", channel], protocol.Ok, body=body)

    async def rename(self, title: str | Template) -> None:
        """Replace the conversation's title with `title`."""
        body = protocol.Rename(title=to_json(title))
        await self._send_request("PATCH", [], protocol.Ok, body=body)

    async def delete(self) -> None:
        """Abort any run, and delete the conversation with its files."""
        await self._send_request("DELETE", [], protocol.Ok)

    def _create_run(self, submission: Coroutine[Any, Any, RunLocator]) -> RemoteRun:
        return RemoteRun(self, self._connection, submission)

    async def _submit_message(
        self, content: _MessageContent, requested_id: str | None, *, steer: bool
    ) -> RunLocator:
        message_id = requested_id or generate_message_id()
        async with self._send_lock:
            initial_status = await self._fetch_status(message_id)
            file_ids = [await self._upload_file(file) for file in content.files]
            body = protocol.SendMessage(
                text=content.text, id=message_id, steer=steer, files=file_ids
            )
            await self._send_request("POST", ["messages"], protocol.Accepted, body=body)
        return RunLocator(
            is_start_event=lambda event: event.type == "input_taken" and message_id in event.ids,
            after=initial_status.replay_from,
            # A requested id may be a repeat, which starts no run and so causes no new events.
            until=await self._fetch_idle_cursor() if requested_id else None,
            message_id=message_id,
            sent_at=initial_status.cursor,
        )

    async def _submit_answer(self, answer: protocol.AnswerWait) -> RunLocator:
        def is_answer_event(event: AnyEvent) -> bool:
            return event.type == "wait_answered" and event.id == answer.id

        try:
            initial_status = await self._fetch_status()
        except GatewayError as error:
            if error.status != 404:
                raise
            initial_status = None
        response = await self._send_request("POST", ["answers"], protocol.Answered, body=answer)
        if initial_status is None:
            # A user with the wait's role may answer it, but may not read the conversation.
            return RunLocator(
                is_start_event=is_answer_event, after=0, until=0, call_error=response.call_error
            )
        return RunLocator(
            is_start_event=is_answer_event,
            after=initial_status.replay_from,
            until=await self._fetch_idle_cursor(),
            call_error=response.call_error,
        )

    async def _submit_resume(self) -> RunLocator:
        initial_status = await self._fetch_status()
        await self._send_request("POST", ["resume"], protocol.Ok)
        return RunLocator(
            is_start_event=lambda event: event.seq is None or event.seq > initial_status.cursor,
            after=initial_status.replay_from,
            until=await self._fetch_idle_cursor(),
        )

    async def _upload_file(self, file: Media) -> str:
        """Upload `file`, and return its id."""
        attachment = await self._send_request(
            "POST",
            ["files"],
            protocol.Attachment,
            body=file.blob and file.blob.data,
            query={"name": file.name},
        )
        return attachment.id

    async def _fetch_status(self, message_id: str | None = None) -> protocol.ConversationStatus:
        return await self._send_request(
            "GET", ["status"], protocol.ConversationStatus, query={"message": message_id}
        )

    async def _fetch_idle_cursor(self) -> int | None:
        """Return the cursor at the end of the log, or None if a run is in progress."""
        status = await self._fetch_status()
        return None if status.status == "running" else status.cursor

    async def _send_request[T](
        self,
        method: str,
        path: Sequence[str],
        result_type: type[T],
        *,
        body: object = None,
        query: QueryParams = frozendict(),
    ) -> T:
        """Send a request to `path` under this conversation's URL."""
        full_path = ["conversations", await self._ensure_created(), *path]
        return await self._connection.send_request(
            method, full_path, result_type, body=body, query=query
        )

    async def _ensure_created(self) -> str:
        """Create the conversation if it has no id yet, and return its id."""
        async with self._create_lock:
            if not self.id:
                body = protocol.NewConversation(agent=self._agent_key)
                response = await self._connection.send_request(
                    "POST", ["conversations"], protocol.Accepted, body=body
                )
                self.id = response.id
        return self.id


@dataclass(frozen=True, slots=True)
class _MessageContent:
    text: str
    files: Sequence[Media]


def _parse_prompt(prompt: Prompt) -> _MessageContent:
    messages = to_messages(prompt)
    files = [file for message in messages for file in message.media]
    if any(message.role != "user" for message in messages) or not all(file.blob for file in files):
        raise UsageError("A gateway accepts only user messages, and only files given as bytes.")
    return _MessageContent(text="\n\n".join(message.text for message in messages), files=files)


class _StreamConverter:
    """Converts the client events of one stream, across reconnections, to local events."""

    def __init__(self) -> None:
        self._has_draft = False
        """Whether deltas have arrived for a reply that is not logged yet."""

    def convert_events(self, client_events: Iterable[protocol.ClientEvent]) -> list[AnyEvent]:
        batch: list[AnyEvent] = []
        for client_event in client_events:
            match client_event.type:
                case "text_delta" | "reasoning_delta":
                    self._has_draft = True
                case "replied" | "run_finished" | "text_reset":
                    self._has_draft = False
                case "connected" if self._has_draft:
                    batch.append(TextReset())  # After a reconnection, the draft is sent again.
                    self._has_draft = False
            event = to_event(client_event)
            if event is not None:
                batch.append(event)
        return batch
