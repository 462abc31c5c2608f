"""The endpoints for calls that come from server code, through `Tabs`, rather than from an agent."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

import msgspec
from starlette.responses import Response

from viewfinder import WaitClosedError
from viewfinder.gateway.context import RequestContext
from viewfinder.gateway.endpoints import Endpoint
from viewfinder.gateway.errors import WaitConflictError
from viewfinder.gateway.page.mcp import serve_tab_tools
from viewfinder.gateway.parsing import convert_value
from viewfinder.gateway.protocol import Ok
from viewfinder.kit.page import TabChannel, Tabs, protocol


class _TabPath(msgspec.Struct):
    tab: protocol.Token


def create_tab_endpoints(tabs: Tabs) -> list[Endpoint]:
    """Return the `/tabs` endpoints, which connect browser tabs to `tabs`."""

    def get_channel(context: RequestContext) -> TabChannel:
        path = convert_value({"tab": context.get_path_param("tab")}, _TabPath)
        return tabs.get_channel(context.user.id, path.tab, tenant=context.user.tenant)

    async def stream_events(context: RequestContext) -> Response:
        """Stream the tab's open calls as server-sent events. It is connected while it reads."""
        channel = get_channel(context)
        context.service.start_task(tabs.delete_stale_logs())
        return context.create_event_stream(_stream_event_batches(channel))

    async def update_manifest(context: RequestContext, body: protocol.TabManifest) -> Ok:
        """Replace the manifest of a connected tab."""
        await get_channel(context).update_manifest(body.page)
        return Ok(True)

    async def record_focus(context: RequestContext) -> Ok:
        """Make this tab the user's most recently active tab."""
        await get_channel(context).record_focus()
        return Ok(True)

    async def claim_call(context: RequestContext, body: protocol.PageClaim) -> protocol.PageGrant:
        """Claim a call. Only one attempt is ever granted."""
        return protocol.PageGrant(granted=await get_channel(context).claim_call(body))

    async def report_call(context: RequestContext, body: protocol.PageReport) -> Ok:
        """Report the outcome of a claimed call, and the tab's manifest after the call."""
        try:
            await get_channel(context).report_call(body)
        except WaitClosedError:
            raise WaitConflictError() from None
        return Ok(True)

    async def serve_mcp(context: RequestContext) -> Response:
        """Handle one request to an MCP server whose two tools call the user's tabs."""
        return await serve_tab_tools(context, tabs)

    return [
        Endpoint("GET", "/tabs/{tab}/events", stream_events, operation_id="tab_events"),
        Endpoint("POST", "/tabs/{tab}/manifest", update_manifest, operation_id="tab_manifest"),
        Endpoint("POST", "/tabs/{tab}/focus", record_focus, operation_id="tab_focus"),
        Endpoint("POST", "/tabs/{tab}/claims", claim_call, operation_id="tab_claim"),
        Endpoint("POST", "/tabs/{tab}/results", report_call, operation_id="tab_report"),
        Endpoint("POST", "/tabs/mcp", serve_mcp, operation_id="tab_mcp"),
    ]


async def _stream_event_batches(channel: TabChannel) -> AsyncGenerator[Sequence[protocol.TabCalls]]:
    async with aclosing(channel.stream_open_calls()) as updates:
        async for open_calls in updates:
            yield [protocol.TabCalls(open_calls)]
