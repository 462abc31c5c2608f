"""The messages between a browser tab and the server. The TypeScript types derive from these."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

MAX_MANIFEST_BYTES = 262_144
MAX_ACTIONS = 100
MAX_RESULT_BYTES = 262_144
FORM_NAME_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,40}")

type Token = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
type Name = Annotated[str, Meta(min_length=1, max_length=128)]
type FormStatus = Literal["open", "submitting", "submitted"]


class _Message(Struct, frozen=True, omit_defaults=True):
    pass


class PageAction(_Message, frozen=True):
    """An action that a tab can run."""

    name: Name
    description: str = ""
    parameters: dict[str, Any] = {}
    """A JSON Schema for an object."""
    requires_approval: bool = False
    lenient: bool = False
    """Whether the action validates each field itself, so an invalid one does not fail the call."""
    timeout: Annotated[float, Meta(gt=0, le=600)] | None = None


class PageContext(_Message, frozen=True):
    """A context entry that a tab provides to the model."""

    name: Name
    description: str = ""
    data: Any = None
    stable: bool = False


class Manifest(_Message, frozen=True):
    """A snapshot of a tab's actions and context entries."""

    tab: Token
    place: str = ""
    """A hash of the tab's URL. A call made for one URL does not run at another."""
    actions: list[PageAction] = []
    context: list[PageContext] = []
    problem: str | None = None
    """Why the page, or some of its actions, was omitted."""


class PageCall(_Message, frozen=True):
    """A call for one tab. In a conversation it is the `data` of a wait of the kind `page`."""

    tab: str
    action: str
    arguments: dict[str, Any]
    timeout: float
    place: str | None = None
    approved: bool = False
    """Whether the server has obtained approval, so that the tab does not ask again."""


class PageOutcome(_Message, frozen=True):
    """The outcome of a call. If `status` is `unknown`, the action may have taken effect."""

    status: Literal["success", "rejected", "error", "unknown"]
    result: Any = None
    message: str | None = None


class PageClaim(_Message, frozen=True):
    """A request for the exclusive right to run a call."""

    call: str
    tab: Token
    by: Token
    """Identifies one attempt, so that a claim whose response was lost can be retried."""


class PageGrant(_Message, frozen=True):
    """The response to a `PageClaim`."""

    granted: bool


class PageReport(PageClaim, frozen=True):
    """The outcome of a claimed call, and the tab's manifest after the call."""

    outcome: PageOutcome
    page: Any = None
    """A `Manifest`. It is validated separately, so an invalid one does not lose the outcome."""


class TabManifest(_Message, frozen=True):
    """A request that replaces a connected tab's manifest."""

    page: Any


class TabCalls(_Message, frozen=True):
    """An event of a tab's own stream: its open calls from `dispatch`, by id."""

    calls: dict[str, PageCall]


class FormRecord(_Message, frozen=True):
    """The status and values that a conversation stores for a form."""

    status: FormStatus
    values: dict[str, Any]


class FormDefinition(_Message, frozen=True):
    """The part of a server-side form that a browser may read."""

    name: str
    description: str
    schema: dict[str, Any]
    submits: bool = False


class FormRequest(_Message, frozen=True):
    """The `data` of a wait of the kind `form`."""

    name: str
    description: str
    schema: dict[str, Any]
    values: dict[str, Any] = {}
    error: str | None = None


class FormStep(_Message, frozen=True):
    """One step of a submission. A browser that submits the form itself sends `begin`, then `done`
    or `reopen`. With `submit`, the server performs the whole submission."""

    step: Literal["begin", "done", "reopen", "submit"]
    values: dict[str, Any] = {}


class FormReply(_Message, frozen=True):
    """The response to a `FormStep`."""

    granted: bool
    status: FormStatus
    result: Any = None
    error: str | None = None
