"""The endpoints for the calls that an agent makes to a tab."""

from viewfinder import WaitClosedError
from viewfinder.gateway.context import RequestContext
from viewfinder.gateway.endpoints import Endpoint
from viewfinder.gateway.errors import WaitConflictError
from viewfinder.gateway.protocol import Ok
from viewfinder.kit.page import claim_page_call, protocol, report_page_call


async def claim_call(context: RequestContext, body: protocol.PageClaim) -> protocol.PageGrant:
    """Claim a call. Only one attempt, from the tab that the call is for, is ever granted."""
    conversation = await context.load_conversation()
    return protocol.PageGrant(granted=await claim_page_call(conversation, body))


async def report_call(context: RequestContext, body: protocol.PageReport) -> Ok:
    """Report the outcome of a claimed call, and the tab's manifest after the call."""
    conversation = await context.load_conversation()
    snapshot_before = await conversation.snapshot()
    try:
        await report_page_call(conversation, body)
    except WaitClosedError:
        raise WaitConflictError() from None
    context.service.track_token_usage(conversation, snapshot_before)
    return Ok(True)


CALL_ENDPOINTS = (
    Endpoint("POST", "/conversations/{id}/page/claims", claim_call, operation_id="claim"),
    Endpoint("POST", "/conversations/{id}/page/results", report_call, operation_id="report"),
)
