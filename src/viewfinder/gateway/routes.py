"""The endpoints of the native protocol. A handler's docstring is its OpenAPI description."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response

from viewfinder import Conversation, ConversationInfo, NotAllowedError, Run, ToolError, to_json
from viewfinder.gateway import files, protocol, uploads
from viewfinder.gateway.auth import User
from viewfinder.gateway.context import RequestContext
from viewfinder.gateway.endpoints import Endpoint
from viewfinder.gateway.errors import (
    BadRequestError,
    ForbiddenError,
    NotFoundError,
    Refusal,
    WaitConflictError,
)
from viewfinder.gateway.ids import generate_message_id, to_input_id
from viewfinder.gateway.pagination import MAX_PAGE_SIZE, decode_cursor, encode_cursor
from viewfinder.gateway.parsing import convert_value
from viewfinder.gateway.projector import FEEDBACK_RECORD, EventProjector
from viewfinder.gateway.registry import get_new_conversation
from viewfinder.gateway.streams import EventStream

_OK = protocol.Ok(ok=True)
_MAX_CURSOR = 2**53
_MAX_WAIT_PAGE_SIZE = 1000
_CALL_START_TIMEOUT = 2


# The query parameters of five endpoints. The OpenAPI document publishes these class names.


class Listing(Struct):
    agent: str | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE)] = 50
    before: str | None = None


class WaitListing(Struct):
    limit: Annotated[int, Meta(ge=1, le=_MAX_WAIT_PAGE_SIZE)] = _MAX_WAIT_PAGE_SIZE
    after: str | None = None


class Cursor(Struct):
    after: Annotated[int, Meta(ge=0, le=_MAX_CURSOR)] = 0
    until: int | None = None


class MessageId(Struct):
    message: protocol.Id | None = None


class FileName(Struct):
    name: str = files.DEFAULT_FILE_NAME


async def check_health(context: RequestContext) -> protocol.Ok:
    """Succeed unless this process is shutting down."""
    if context.service.streams.is_closed:
        raise Refusal(503, "unavailable", "The server is shutting down.")
    return _OK


async def get_current_user(context: RequestContext) -> protocol.CurrentUser:
    """Return the id and the tenant of the authenticated user."""
    return protocol.CurrentUser(context.user.id, context.user.tenant)


async def list_agents(context: RequestContext) -> protocol.AgentList:
    """List the agents that a conversation can use."""
    registry = context.service.registry
    agents = [
        protocol.AgentSummary(name=key, description=agent.description)
        for key, agent in registry.agents.items()
    ]
    return protocol.AgentList(agents=agents, default=registry.default_key)


async def create_conversation(
    context: RequestContext, body: protocol.NewConversation
) -> protocol.ConversationSummary:
    """Create a conversation that the user owns."""
    agent = context.service.registry.get_agent(body.agent)
    info = await get_new_conversation(agent, context.user).create()
    return _build_summary(context, info)


async def list_conversations(context: RequestContext, query: Listing) -> protocol.ConversationPage:
    """Return a page of the user's conversations, most recently updated first."""
    before = decode_cursor(query.before) if query.before else None
    # One extra result shows whether there is a next page.
    infos = await context.service.registry.list_conversations(
        context.user, query.agent, before, limit=query.limit + 1
    )
    page = infos[: query.limit]
    return protocol.ConversationPage(
        conversations=[_build_summary(context, info) for info in page],
        next=encode_cursor(page[-1]) if len(infos) > query.limit else None,
    )


async def get_conversation(context: RequestContext) -> protocol.ConversationView:
    """Return a conversation's messages and state, and the cursor for its later events."""
    transcript = await context.load_transcript(await context.load_info())
    info = transcript.info
    return protocol.ConversationView(
        **msgspec.structs.asdict(_build_summary(context, info)),
        cursor=info.seq,
        messages=transcript.messages,
        queued=list(transcript.queued_messages.values()),
        pending=context.create_projector().project_waits(info.pending),
        suggestions=transcript.suggestions,
        sections=transcript.sections,
        context=transcript.context_use,
        error=transcript.error,
    )


async def get_status(context: RequestContext, query: MessageId) -> protocol.ConversationStatus:
    """Return a conversation's state without its messages, and the cursor for replaying one run."""
    transcript = await context.load_transcript(await context.load_info())
    info = transcript.info
    input_id = None if query.message is None else to_input_id(query.message)
    return protocol.ConversationStatus(
        **msgspec.structs.asdict(_build_summary(context, info)),
        cursor=info.seq,
        pending=context.create_projector().project_waits(info.pending),
        replay_from=transcript.get_replay_cursor(input_id),
    )


def _build_summary(context: RequestContext, info: ConversationInfo) -> protocol.ConversationSummary:
    return protocol.ConversationSummary(
        id=info.id,
        agent=context.service.registry.get_agent_key(info),
        title=info.title,
        status=info.status,
        created_at=info.created_at,
        updated_at=info.updated_at,
    )


async def rename_conversation(context: RequestContext, body: protocol.Rename) -> protocol.Ok:
    """Replace a conversation's title."""
    chat = await context.load_conversation()
    await chat.rename(body.title)
    return _OK


async def delete_conversation(context: RequestContext) -> protocol.Ok:
    """Abort any run, and delete the conversation with its files."""
    await context.service.delete_conversation(await context.load_conversation())
    return _OK


async def send_message(context: RequestContext, body: protocol.SendMessage) -> protocol.Accepted:
    """Send a message. The response is sent once it is logged, and the reply arrives as events."""
    chat = await context.load_conversation()
    message_id = body.id or generate_message_id()
    await context.service.send_message(
        context.user,
        chat,
        message_id=message_id,
        text=body.text,
        files=await uploads.resolve_uploads(chat, body.files),
        steer=body.steer,
        page=body.page,
    )
    return protocol.Accepted(message_id)


async def stream_events(context: RequestContext, query: Cursor) -> EventStream:
    """Stream the events after the cursor `after`, indefinitely or up to the cursor `until`.

    The `Last-Event-ID` header overrides `after`.
    """
    info = await context.load_info()
    after = query.after
    if last_event_id := context.request.headers.get("last-event-id"):
        after = convert_value({"after": last_event_id}, Cursor, strict=False).after
    if max(after, query.until or 0) > info.seq:
        raise BadRequestError("The cursor is past the end. Read the conversation again.")
    chat = context.service.registry.get_conversation(info)
    batches = _iter_event_batches(chat, context.create_projector(), after, query.until)
    return context.create_event_stream(batches)


async def _iter_event_batches(
    chat: Conversation, projector: EventProjector, after: int, until: int | None
) -> AsyncGenerator[Sequence[protocol.ClientEvent]]:
    yield [protocol.Connected()]
    if until is not None:
        yield projector.project_events(
            event for event in await chat.log(after) if event.seq <= until
        )
        return
    async with aclosing(chat.batches(after)) as batches:
        async for batch in batches:
            yield projector.project_events(batch)


async def answer_wait(context: RequestContext, body: protocol.AnswerWait) -> protocol.Answered:
    """Answer a wait in the user's own conversation, or one for their role in their tenant.

    With `approve: false`, the owner also withdraws a detached wait that needs another role.
    """
    registry = context.service.registry
    info = await registry.find_info(context.get_path_param("id"))
    if info is None or not _can_access_wait(context.user, info, body.id):
        raise NotFoundError("conversation")
    if any(wait.id == body.id and wait.kind == "page" for wait in info.pending):
        raise WaitConflictError()  # A tab must claim and answer its call at the page endpoints.
    run = await context.service.answer_wait(context.user, registry.get_conversation(info), body)
    return protocol.Answered(body.id, await _wait_for_call_error(run) if body.approve else None)


async def _wait_for_call_error(run: Run[Any]) -> str | None:
    try:
        async with asyncio.timeout(_CALL_START_TIMEOUT):
            return await run.wait_for_call_error()
    except TimeoutError:  # The call is behind another one, or its process is busy.
        return None


def _can_access_wait(user: User, info: ConversationInfo, wait_id: str) -> bool:
    if info.tenant != user.tenant:
        return False
    if user.is_owner(info):
        return True
    return any(wait.id == wait_id and wait.role in user.roles for wait in info.pending)


async def list_pending_waits(context: RequestContext, query: WaitListing) -> protocol.WaitList:
    """Return a page of the open waits that the user may answer, oldest first.

    They are the user's own, and those for the user's roles in the user's tenant.
    """
    waits = await context.service.registry.list_waits(
        context.user, query.after or None, limit=query.limit + 1
    )
    page = waits[: query.limit]
    return protocol.WaitList(
        pending=context.create_projector().project_waits(page),
        next=page[-1].cursor if len(waits) > query.limit else None,
    )


async def abort_run(context: RequestContext, body: protocol.Abort) -> protocol.Aborted:
    """Abort the run, whichever process executes it."""
    info = await context.load_info()
    chat = context.service.registry.get_conversation(info)
    if body.message is None:
        return protocol.Aborted(await chat.abort())
    input_id = to_input_id(body.message)
    transcript = await context.load_transcript(info)
    if input_id not in transcript.input_cursors:
        raise NotFoundError("message")
    # A send with a repeated id logs nothing, and returns the run of the original message.
    await chat.send("Stop.", id=input_id).abort()
    new_events = await chat.log(info.seq)
    return protocol.Aborted(
        any(event.type in ("abort_requested", "input_withdrawn") for event in new_events)
    )


async def resume_run(context: RequestContext) -> protocol.Ok:
    """Resume after a run failed, stopped or was aborted."""
    await context.service.resume_run(context.user, await context.load_conversation())
    return _OK


async def upload_file(context: RequestContext, query: FileName) -> protocol.Attachment:
    """Store the request body as a file, whose id a message can list in `files`."""
    service = context.service
    chat = await context.load_conversation()
    data = await context.read_body(service.limits.upload_bytes)
    service.rate_limits.uploads.acquire_tokens(context.user.key, len(data))
    file = files.to_media(data, query.name, context.request.headers.get("content-type", ""))
    async with service.get_conversation_lock(chat):
        await uploads.store_upload(chat, file, service.limits.conversation_upload_bytes)
    return files.to_attachment(file)


async def download_file(context: RequestContext) -> Response:
    """Return the content of an upload, or of an attachment of a message that the user sees."""
    chat = await context.load_conversation()
    file = await uploads.find_file(chat, context.get_path_param("file"))
    if file is None:
        raise NotFoundError("file")
    return files.create_download_response(file)


async def record_feedback(
    context: RequestContext, body: protocol.GiveFeedback
) -> protocol.Accepted:
    """Rate a reply. A later rating of the same reply replaces this one."""
    info = await context.load_info()
    transcript = await context.load_transcript(info)
    reply = transcript.find_reply(body.message) if body.message else transcript.last_reply
    if reply is None:
        raise NotFoundError("reply")
    feedback = msgspec.structs.asdict(body) | {"message": reply.id, "by": context.user.id}
    await context.service.registry.get_conversation(info).record(FEEDBACK_RECORD, feedback)
    return protocol.Accepted(reply.id)


async def publish_to_channel(context: RequestContext, body: protocol.Publish) -> protocol.Ok:
    """Send JSON to the conversation's open event streams. It is not logged."""
    chat = await context.load_conversation()
    context.service.rate_limits.messages.acquire_tokens(context.user.key)
    chat.publish(context.get_path_param("name"), body.data)
    return _OK


async def list_commands(context: RequestContext) -> protocol.CommandList:
    """List the rendered tools whose audience is the user."""
    chat = await context.load_conversation()
    commands = [
        protocol.Command(name=spec.name, description=spec.description, parameters=spec.parameters)
        for spec in await chat.commands()
    ]
    return protocol.CommandList(commands)


async def run_command(context: RequestContext, body: protocol.RunCommand) -> protocol.CommandResult:
    """Call a tool whose audience is the user, without a model call."""
    chat = await context.load_conversation()
    name = context.get_path_param("name")
    if not any(spec.name == name for spec in await chat.commands()):
        raise NotFoundError("command")
    context.service.rate_limits.messages.acquire_tokens(context.user.key)
    try:
        result = await chat.dispatch(name, body.arguments, roles=context.user.roles)
    except ToolError as error:
        raise BadRequestError(str(error)) from None
    except NotAllowedError as error:
        raise ForbiddenError(str(error)) from None
    return protocol.CommandResult(to_json(result))


ENDPOINTS = (
    Endpoint("GET", "/health", check_health, operation_id="health", public=True),
    Endpoint("GET", "/me", get_current_user, operation_id="me"),
    Endpoint("GET", "/agents", list_agents, operation_id="list_agents"),
    Endpoint("GET", "/pending", list_pending_waits, operation_id="pending"),
    Endpoint("POST", "/conversations", create_conversation, operation_id="create"),
    Endpoint("GET", "/conversations", list_conversations, operation_id="list_conversations"),
    Endpoint("GET", "/conversations/{id}", get_conversation, operation_id="show"),
    Endpoint("PATCH", "/conversations/{id}", rename_conversation, operation_id="rename"),
    Endpoint("DELETE", "/conversations/{id}", delete_conversation, operation_id="delete"),
    Endpoint("GET", "/conversations/{id}/status", get_status, operation_id="status"),
    Endpoint("POST", "/conversations/{id}/messages", send_message, operation_id="send"),
    Endpoint("GET", "/conversations/{id}/events", stream_events, operation_id="follow"),
    Endpoint("POST", "/conversations/{id}/answers", answer_wait, operation_id="answer"),
    Endpoint("POST", "/conversations/{id}/abort", abort_run, operation_id="abort"),
    Endpoint("POST", "/conversations/{id}/resume", resume_run, operation_id="resume"),
    Endpoint("POST", "/conversations/{id}/files", upload_file, operation_id="upload"),
    Endpoint("GET", "/conversations/{id}/files/{file}", download_file, operation_id="download"),
    Endpoint("POST", "/conversations/{id}/feedback", record_feedback, operation_id="feedback"),
    Endpoint(
        "POST", "/conversations/{id}/channels/{name}", publish_to_channel, operation_id="publish"
    ),
    Endpoint("GET", "/conversations/{id}/commands", list_commands, operation_id="list_commands"),
    Endpoint(
        "POST", "/conversations/{id}/commands/{name}", run_command, operation_id="run_command"
    ),
)
