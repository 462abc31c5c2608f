"""The endpoints of the JSON API that the inspector's page reads."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from viewfinder import UsageError
from viewfinder.inspector.access import TenantAccess
from viewfinder.inspector.outline import Tick
from viewfinder.inspector.payloads import (
    ConversationCursor,
    FeedbackItem,
    Page,
    build_outline_update,
    build_tick_detail,
)
from viewfinder.inspector.provider_body import build_provider_body
from viewfinder.inspector.recording import Recording
from viewfinder.inspector.repository import ConversationRepository, StoredConversation
from viewfinder.inspector.trace import Trace
from viewfinder.stores import Query, encode_events

_PAGE_SIZE = 100
_CSRF_HEADER = "X-Viewfinder-Inspector"
# A `Blob` is encoded as its hash. The page requests its content from /api/file.
_JSON_ENCODER = msgspec.json.Encoder(enc_hook=lambda blob: blob.hash)


class _QueryResult(NamedTuple):
    conversations: Sequence[StoredConversation]
    next_cursor: ConversationCursor | None


class InspectorAPI:
    """One method for each endpoint. The caller authorizes the requests.

    The query parameters `id` and, optionally, `agent` select a conversation, and `tick` selects
    one of its ticks, starting at 1.

    Args:
        repository: The conversations.
        access: The only tenant whose conversations are visible, or None for all tenants.
    """

    def __init__(self, repository: ConversationRepository, access: TenantAccess | None) -> None:
        self._repository = repository
        self._access = access

    async def list_conversations(self, request: Request) -> Response:
        """Return one page of conversations, most recently updated first."""
        conversations, next_cursor = await self._query_conversations(request)
        items = [conversation.info for conversation in conversations]
        return _create_json_response(Page(items, next_cursor))

    async def list_feedback(self, request: Request) -> Response:
        """Return the feedback reports of one page of conversations, newest first."""
        conversations, next_cursor = await self._query_conversations(request)
        items = [
            FeedbackItem(report=report, conversation=conversation.info)
            for conversation in conversations
            for report in await self._repository.list_feedback(conversation)
        ]
        items.sort(key=lambda item: item.report.at, reverse=True)
        return _create_json_response(Page(items, next_cursor))

    async def get_outline(self, request: Request) -> Response:
        """Return the runs and ticks that changed after the sequence number `after`."""
        conversation = await self._get_conversation(request)
        after_seq = _parse_query_param(request, "after", int, default=0)

        def build_response(trace: Trace) -> Response:
            return _create_json_response(build_outline_update(conversation.info, trace, after_seq))

        return await self._repository.read_trace(conversation, build_response)

    async def get_tick(self, request: Request) -> Response:
        """Return the request, the diff from the previous tick, and the reply of a tick."""
        conversation = await self._get_conversation(request)

        def build_response(trace: Trace) -> Response:
            return _create_json_response(build_tick_detail(trace, _select_tick(request, trace)))

        return await self._repository.read_trace(conversation, build_response)

    async def get_request_parts(self, request: Request) -> Response:
        """Return up to `count` parts of a tick's request, ending before the index `stop`."""
        stop_index = _parse_query_param(request, "stop", int)
        part_count = _parse_query_param(request, "count", int)
        start_index = max(stop_index - part_count, 0)
        conversation = await self._get_conversation(request)

        def build_response(trace: Trace) -> Response:
            [view] = trace.rebuild_requests([_select_tick(request, trace)])
            return _create_json_response(view.parts[start_index:stop_index])

        return await self._repository.read_trace(conversation, build_response)

    async def get_provider_body(self, request: Request) -> Response:
        """Return a tick's request as the HTTP body of its provider's API."""
        conversation = await self._get_conversation(request)
        agent = self._repository.find_agent(conversation.info.agent)

        def build_response(trace: Trace) -> Response:
            tick = _select_tick(request, trace)
            [view] = trace.rebuild_requests([tick])
            body = build_provider_body(
                view.request, model_name=tick.model, origin=trace.find_origin(tick), agent=agent
            )
            headers = {"x-built-by": body.built_by}
            return Response(body.content, headers=headers, media_type="application/json")

        return await self._repository.read_trace(conversation, build_response)

    async def get_file(self, request: Request) -> Response:
        """Return the content of the conversation's file with the given `hash`."""
        conversation = await self._get_conversation(request)
        _, files = await self._repository.read_trace(
            conversation, lambda trace: encode_events(trace.events)
        )
        file_hash = _parse_query_param(request, "hash", str)
        if file_hash not in files:
            raise HTTPException(404, f"The conversation has no file with the hash {file_hash!r}.")
        return Response(files[file_hash], media_type="application/octet-stream")

    async def get_recording(self, request: Request) -> Response:
        """Return the conversation as a recording."""
        conversation = await self._get_conversation(request)
        content = await self._repository.read_trace(
            conversation, lambda trace: Recording(conversation.info.id, trace.events).encode()
        )
        return Response(content, media_type="application/json")

    async def fork_conversation(self, request: Request) -> Response:
        """Copy the log up to the end of a tick into a new conversation, and return its id."""
        # A cross-site request can carry the user's cookies, but not a custom header.
        if _CSRF_HEADER not in request.headers:
            raise HTTPException(403, f"A fork needs the header {_CSRF_HEADER}.")
        conversation = await self._get_conversation(request)
        end_seq = await self._repository.read_trace(
            conversation, lambda trace: _select_tick(request, trace).end_seq
        )
        fork_id = await self._repository.fork_conversation(conversation, end_seq)
        return _create_json_response({"id": fork_id})

    async def _query_conversations(self, request: Request) -> _QueryResult:
        """Apply `tenant`, `pending`, `before`, `before_id` and `search` (an owner or an id)."""
        access = self._access
        if tenant := request.query_params.get("tenant"):
            if access and access.tenant != tenant:
                return _QueryResult([], None)
            access = TenantAccess(tenant)
        before_time = _parse_query_param(request, "before", float, default=0)
        before_id = _parse_query_param(request, "before_id", str, default="")
        is_first_page = not before_time
        search = request.query_params.get("search")
        query = Query(
            owner=search,
            pending=_parse_query_param(request, "pending", bool, default=False),
            before=None if is_first_page else (before_time, before_id),
            limit=_PAGE_SIZE,
        )
        if access:
            query = copy.replace(query, tenant=access.tenant)
        conversations = await self._repository.list_conversations(query)

        next_cursor = None
        if len(conversations) == _PAGE_SIZE:
            last_info = conversations[-1].info
            next_cursor = ConversationCursor(before=last_info.updated_at, before_id=last_info.id)

        if search and is_first_page:
            id_match = await self._repository.find_conversation(
                search, agent_name=None, access=access
            )
            if id_match:
                conversations = [id_match, *(other for other in conversations if other != id_match)]
        return _QueryResult(conversations, next_cursor)

    async def _get_conversation(self, request: Request) -> StoredConversation:
        conversation_id = _parse_query_param(request, "id", str)
        agent_name = request.query_params.get("agent")
        conversation = await self._repository.find_conversation(
            conversation_id, agent_name, self._access
        )
        if conversation is None:
            raise HTTPException(
                404, f"There is no conversation {conversation_id!r}. It may have been deleted."
            )
        return conversation


def _parse_query_param[T](
    request: Request, name: str, value_type: type[T], default: T | None = None
) -> T:
    """Convert the query parameter `name` to `value_type`. Without `default`, it is required."""
    try:
        return msgspec.convert(request.query_params.get(name, default), value_type, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"The query parameter {name!r} is invalid: {error}.") from None


def _select_tick(request: Request, trace: Trace) -> Tick:
    tick_number = _parse_query_param(request, "tick", int)
    ticks = trace.outline.ticks
    if not 1 <= tick_number <= len(ticks):
        raise HTTPException(
            404, f"There is no tick {tick_number}. The conversation has {len(ticks)}."
        )
    return ticks[tick_number - 1]


def _create_json_response(payload: object) -> Response:
    return Response(_JSON_ENCODER.encode(payload), media_type="application/json")
