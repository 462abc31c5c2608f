"""A task: one run, of which only the answer matters."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from viewfinder.records.content import Message
from viewfinder.records.errors import UsageError
from viewfinder.records.ids import TenantFilter
from viewfinder.records.interchange import Prompt, to_messages
from viewfinder.runtime.conversation import Conversation
from viewfinder.runtime.decisions.runs import build_continue_message
from viewfinder.runtime.run_start import start_from_input
from viewfinder.runtime.state import ConversationState

_DIGEST_LENGTH = 32


def derive_conversation_id(agent_name: str, task_id: str, tenant: TenantFilter) -> str:
    """Return the id of the conversation that stores the task `task_id` of `tenant`."""
    identity = f"{agent_name}\0{task_id}"
    if isinstance(tenant, str):
        identity = json.dumps([tenant, identity])  # It has no NUL, unlike any without a tenant.
    digest = hashlib.sha256(identity.encode(errors="surrogatepass")).hexdigest()
    return f"task-{digest[:_DIGEST_LENGTH]}"


async def run_resumable_task(
    chat: Conversation, task_id: str, prompt: Prompt, schema: Any, options: Mapping[str, Any]
) -> Any:
    """Return the task's stored answer, or continue it. One that ended with no answer is retried.

    Raises:
        UsageError: `task_id` was used with another prompt.
    """
    session = chat._get_session()
    messages = tuple(to_messages(prompt))
    state = await chat._read_state()
    if state.inputs.messages_by_id.get(task_id, messages) != messages:
        raise UsageError(
            f"The task {task_id!r} was given another prompt before. Use a new id for this."
        )
    attempt = 1
    while _build_input_id(task_id, attempt + 1) in state.inputs:
        attempt += 1
    input_id = _build_input_id(task_id, attempt)
    seq_before = state.info.seq
    try:
        return (await chat.send(prompt, id=input_id, schema=schema, **options)).output
    except Exception:
        state = session.state
        is_stored_failure = (
            input_id in state.inputs
            and state.info.seq == seq_before
            and state.info.status == "idle"
        )
        if not is_stored_failure:
            raise
    retry = start_from_input(
        session,
        chat._creation,
        input_id=_build_input_id(task_id, attempt + 1),
        messages=_build_retry_messages(state, input_id, messages),
        options=options,
        schema=schema,
    )
    return (await retry).output


def _build_input_id(task_id: str, attempt: int) -> str:
    return task_id if attempt == 1 else f"{task_id}:try{attempt}"


def _build_retry_messages(
    state: ConversationState, failed_input_id: str, messages: Sequence[Message]
) -> Sequence[Message]:
    if failed_input_id not in state.runs.all[-1].input_ids:  # Other runs have followed it.
        return messages
    if state.transcript.history[-1].role == "assistant":
        return [build_continue_message("That answer could not be used. Answer again.")]
    return ()
