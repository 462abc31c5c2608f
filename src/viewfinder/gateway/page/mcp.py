"""Serves `discover_actions` and `call_action` over MCP, for agents in any language."""

import msgspec
from starlette.responses import Response

# Only the handlers use this, after `create_mcp_response` has imported the SDK in a thread.
lazy from mcp import types as mcp_types

from viewfinder import ToolError, tool
from viewfinder.gateway.adapters.mcp import create_mcp_response
from viewfinder.gateway.context import RequestContext
from viewfinder.kit.page import Tabs


async def serve_tab_tools(context: RequestContext, tabs: Tabs) -> Response:
    """Handle one MCP request, with tools that call the requesting user's `tabs`."""
    functions = tabs.tools(context.user.id, tenant=context.user.tenant)
    tools = {function.__name__: tool(function) for function in functions}

    async def list_tools(mcp_context: object, params: object) -> mcp_types.ListToolsResult:
        specs = [page_tool.spec for page_tool in tools.values()]
        definitions = [
            mcp_types.Tool(
                name=spec.name, description=spec.description, input_schema=spec.parameters
            )
            for spec in specs
        ]
        return mcp_types.ListToolsResult(tools=definitions)

    async def call_tool(
        mcp_context: object, params: mcp_types.CallToolRequestParams
    ) -> mcp_types.CallToolResult:
        try:
            page_tool = tools.get(params.name)
            if page_tool is None:
                raise ToolError(f"There is no such tool. The tools are: {', '.join(tools)}.")
            result = await page_tool(**page_tool.validate(params.arguments or {}))
        except ToolError as error:
            result = {"status": "error", "message": str(error)}
        return mcp_types.CallToolResult(
            content=[mcp_types.TextContent(text=msgspec.json.encode(result).decode())],
            structured_content=result,
            is_error=result.get("status", "success") != "success",
        )

    return await create_mcp_response(context, list_tools, call_tool)
