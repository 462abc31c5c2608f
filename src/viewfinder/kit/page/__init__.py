"""The page is a component: a browser tab's actions and context, as tools and sections.

Applications use `Page`, `Form` and `Tabs`. The other names are for a server, such as the gateway,
that connects tabs to conversations. `protocol` defines the messages that it exchanges with them.
"""

from viewfinder.kit.page import protocol
from viewfinder.kit.page.calls import claim_page_call, report_page_call
from viewfinder.kit.page.channel import TabChannel
from viewfinder.kit.page.component import Page, include_page
from viewfinder.kit.page.form_state import FormState
from viewfinder.kit.page.forms import Form, Submission
from viewfinder.kit.page.protocol import Manifest, PageOutcome
from viewfinder.kit.page.publishing import publish_manifest, refresh_manifest
from viewfinder.kit.page.tabs import Tabs

__all__ = [
    "Form",
    "FormState",
    "Manifest",
    "Page",
    "PageOutcome",
    "Submission",
    "TabChannel",
    "Tabs",
    "claim_page_call",
    "include_page",
    "protocol",
    "publish_manifest",
    "refresh_manifest",
    "report_page_call",
]
