"""The state machine that lets a form be submitted at most once in a conversation."""

import logging
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self, TypedDict

from viewfinder import Conversation, ToolError
from viewfinder.events import Recorded
from viewfinder.kit.page.form_delivery import deliver_submission
from viewfinder.kit.page.forms import Form, Submission
from viewfinder.kit.page.manifest_log import ManifestLog
from viewfinder.kit.page.protocol import FormRecord, FormReply, FormStatus
from viewfinder.kit.page.schemas import JsonObject

logger = logging.getLogger("viewfinder")

_FORM_RECORD = "page.form"

type _Step = Literal["begin", "done", "reopen"]


class _FormRecordData(TypedDict):
    name: str
    status: FormStatus
    values: JsonObject


class _Transition(NamedTuple):
    source: FormStatus | None
    """The status that the step requires, or None for any."""
    target: FormStatus


_TRANSITIONS: Mapping[str, _Transition] = frozendict(
    begin=_Transition(source="open", target="submitting"),
    done=_Transition(source="submitting", target="submitted"),
    reopen=_Transition(source=None, target="open"),
)


class FormState:
    """The status and values of one form in one conversation. Create it with `from_conversation`."""

    def __init__(self, conversation: Conversation, name: str, records: Sequence[Recorded]) -> None:
        self._conversation = conversation
        self._name = name
        self._transition_count = len(records)
        self._status: FormStatus = records[-1].data["status"] if records else "open"
        self._loaded_record = records[-1] if records else None

    @classmethod
    async def from_conversation(cls, conversation: Conversation, name: str) -> Self:
        """Read the state of the form `name` from the log of `conversation`."""
        records = await conversation.records(_FORM_RECORD)
        own_records = [record for record in records if record.data["name"] == name]
        return cls(conversation, name, own_records)

    async def get_record(self) -> FormRecord:
        """Return the form's status and latest values.

        While the form is open, the values in a tab's manifest take precedence if they are newer.
        """
        values = self._loaded_record.data["values"] if self._loaded_record else None
        seq = self._loaded_record.seq if self._loaded_record else 0
        manifest_log = await ManifestLog.from_conversation(self._conversation)
        published = manifest_log.get_latest_context(f"form:{self._name}")
        if self._status == "open" and published.seq > seq and isinstance(published.data, dict):
            values = published.data.get("values")
        return FormRecord(self._status, values if isinstance(values, dict) else {})

    async def apply_step(self, step: _Step, values: JsonObject) -> FormReply:
        """Apply `step` of a submission that the browser performs, and store `values`.

        The reply is not `granted` if the form's status does not allow the step.
        """
        granted = await self._try_transition(step, values)
        return FormReply(granted=granted, status=self._status)

    async def submit_values(self, form: Form, values: JsonObject) -> FormReply:
        """Validate `values` and deliver them to the destination of `form`, at most once.

        A `ToolError` from the destination is a refusal, and reopens the form. After any other
        exception the submission may have arrived, so the form stays closed.
        """
        if form.submit is None:
            message = "This form has no destination. Set submit= on the server's Form."
            return FormReply(granted=False, status=self._status, error=message)
        try:
            values = form.validate_values(values)
        except ToolError as error:
            return FormReply(granted=False, status=self._status, error=str(error))

        submission_id = f"{self._conversation.id}:{form.name}:{self._transition_count}"
        if not await self._try_transition("begin", values):
            return FormReply(granted=False, status=self._status)
        submission = Submission(values, await self._conversation.info(), submission_id)
        try:
            result = await deliver_submission(submission, form.submit, form.headers)
        except ToolError as error:
            await self._try_transition("reopen", values)
            return FormReply(granted=True, status=self._status, error=str(error))
        except Exception:
            logger.exception("Submitting the form %r failed", form.name)
            message = "Submitting failed. The form may have arrived, so it is not sent again."
            return FormReply(granted=True, status=self._status, error=message)
        await self._try_transition("done", values)
        return FormReply(granted=True, status="submitted", result=result)

    async def _try_transition(self, step: _Step, values: JsonObject) -> bool:
        """Log the transition for `step`, and return whether it was applied."""
        transition = _TRANSITIONS[step]
        if transition.source not in (None, self._status):
            return False
        # Concurrent transitions from one state get the same id, so the log accepts only one.
        record_id = f"{_FORM_RECORD}:{self._name}:{self._transition_count}"
        data = _FormRecordData(name=self._name, status=transition.target, values=values)
        if not await self._conversation.record(_FORM_RECORD, data, id=record_id):
            return False
        self._status = transition.target
        self._transition_count += 1
        return True
