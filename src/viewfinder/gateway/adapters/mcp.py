"""An MCP server, over streamable HTTP, that exposes each agent as a tool."""

import asyncio
import importlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send
lazy from mcp.server.lowlevel import Server
lazy from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
lazy from mcp.types import CallToolRequestParams, CallToolResult, ListToolsResult, TextContent, Tool

from viewfinder import ConversationDeletedError
from viewfinder.gateway import protocol
from viewfinder.gateway.adapters.outcome import Outcome, wait_for_outcome
from viewfinder.gateway.adapters.turn import Turn
from viewfinder.gateway.context import RequestContext
from viewfinder.gateway.endpoints import Endpoint
from viewfinder.gateway.errors import INTERNAL_ERROR_MESSAGE, NotFoundError, Refusal
from viewfinder.gateway.ids import generate_message_id
from viewfinder.gateway.parsing import convert_value, parse_json

logger = logging.getLogger("viewfinder")

type ListToolsHandler = Callable[[Any, Any], Awaitable[ListToolsResult]]
type CallToolHandler = Callable[[Any, CallToolRequestParams], Awaitable[CallToolResult]]

_INPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "message": {"type": "string", "description": "What to ask or tell the agent."},
        "conversation": {
            "type": "string",
            "description": "To go on with an earlier exchange, the `conversation` of its result.",
        },
    },
    "required": ["message"],
}
_OUTPUT_SCHEMA = msgspec.json.schema(Outcome)["$defs"]["Outcome"]


class _ToolArguments(msgspec.Struct):
    message: str
    conversation: protocol.Id | None = None


async def handle_mcp_request(context: RequestContext) -> Response:
    """Handle one MCP request. The server is stateless, so any process can handle any request."""
    return await create_mcp_response(
        context, partial(_list_agent_tools, context), partial(_call_agent_tool, context)
    )


MCP_ENDPOINT = Endpoint("POST", "/mcp", handle_mcp_request, operation_id="mcp")


async def _list_agent_tools(
    context: RequestContext, mcp_context: object, params: object
) -> ListToolsResult:
    tools = [
        Tool(
            name=key,
            description=agent.description or f"Ask the {key} agent.",
            input_schema=_INPUT_SCHEMA,
            output_schema=_OUTPUT_SCHEMA,
        )
        for key, agent in context.service.registry.agents.items()
    ]
    return ListToolsResult(tools=tools)


async def _call_agent_tool(
    context: RequestContext, mcp_context: object, params: CallToolRequestParams
) -> CallToolResult:
    arguments = convert_value(params.arguments or {}, _ToolArguments)
    message_id = generate_message_id()
    thread_id = arguments.conversation or message_id
    turn = await Turn.from_thread(context, params.name, thread_id)
    await turn.send_message(message_id, arguments.message)
    outcome = await wait_for_outcome(turn)
    # Many clients pass only the text content to their model, so it also has the conversation id.
    return CallToolResult(
        content=[
            TextContent(text=outcome.text),
            TextContent(text=f"conversation: {outcome.conversation}"),
        ],
        structured_content=msgspec.to_builtins(outcome),
        is_error=outcome.status in ("failed", "aborted"),
    )


async def create_mcp_response(
    context: RequestContext, list_tools: ListToolsHandler, call_tool: CallToolHandler
) -> Response:
    """Return a response that passes the request to a single-use server of the MCP SDK.

    Args:
        context: The request.
        list_tools: Handles `tools/list`, given the SDK's context and the request's params.
        call_tool: Handles `tools/call` likewise. An exception becomes an error result, which has
            the exception's message only if it is a `Refusal`.

    Raises:
        Refusal: The body is invalid or too large, or the `mcp` extra is not installed (404).
    """
    limits = context.service.limits
    body = parse_json(await context.read_body(limits.body_bytes), limits.nesting)
    try:
        # The first import takes a second, which must not block the event loop. The lazy imports
        # then resolve from `sys.modules`.
        await asyncio.to_thread(importlib.import_module, "mcp.server.streamable_http_manager")
    except ImportError:
        message = 'MCP is not installed on this server. In the checkout: pip install ".[mcp]"'
        raise Refusal(404, "not_found", message) from None
    return _MCPResponse(msgspec.json.encode(body), list_tools, call_tool)


class _MCPResponse(Response):
    """Runs the SDK's ASGI handler on a request whose body has already been read."""

    def __init__(
        self, request_body: bytes, list_tools: ListToolsHandler, call_tool: CallToolHandler
    ) -> None:
        super().__init__()
        self._request_body = request_body
        self._list_tools = list_tools
        self._call_tool = call_tool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread_messages: list[Message] = [{"type": "http.request", "body": self._request_body}]

        async def receive_message() -> Message:
            return unread_messages.pop() if unread_messages else await receive()

        server: Server[Any] = Server(
            "viewfinder",
            version=version("viewfinder"),
            on_list_tools=self._list_tools,
            on_call_tool=self._handle_tool_call,
        )
        manager = StreamableHTTPSessionManager(server, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive_message, send)

    async def _handle_tool_call(
        self, mcp_context: object, params: CallToolRequestParams
    ) -> CallToolResult:
        try:
            return await self._call_tool(mcp_context, params)
        except Refusal as refusal:
            message = str(refusal)
        except ConversationDeletedError:
            message = str(NotFoundError("conversation"))
        except Exception:
            logger.exception("An MCP call failed")
            message = INTERNAL_ERROR_MESSAGE
        return CallToolResult(content=[TextContent(text=message)], is_error=True)
