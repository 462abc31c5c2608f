"""The endpoints through which a browser tab claims calls, reports outcomes and submits forms."""

from collections.abc import Iterable, Sequence

from viewfinder import Agent
from viewfinder.gateway.endpoints import Endpoint
from viewfinder.gateway.page.calls import CALL_ENDPOINTS
from viewfinder.gateway.page.forms import create_form_endpoints
from viewfinder.gateway.page.tabs import create_tab_endpoints
from viewfinder.kit.page import Form, Tabs, include_page

__all__ = ["create_page_endpoints"]


def create_page_endpoints(
    agents: Iterable[Agent], forms: Sequence[Form], tabs: Tabs | None
) -> list[Endpoint]:
    """Add `Page()` to the default trees of `agents`, and return the endpoints that pages use.

    The `/tabs` endpoints are included only if `tabs` is given.

    Raises:
        UsageError: Two of `forms` have the same name.
    """
    for agent in agents:
        include_page(agent)
    endpoints = [*CALL_ENDPOINTS, *create_form_endpoints(forms)]
    if tabs is not None:
        endpoints += create_tab_endpoints(tabs)
    return endpoints
