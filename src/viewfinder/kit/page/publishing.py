"""Validates the manifests that tabs send, and writes them to a log."""

import copy
import logging

import msgspec

from viewfinder import Conversation
from viewfinder.kit.page.manifest_log import MANIFEST_RECORD, ManifestDiff, ManifestLog
from viewfinder.kit.page.protocol import MAX_ACTIONS, MAX_MANIFEST_BYTES, Manifest, Token
from viewfinder.kit.page.schemas import check_schema

logger = logging.getLogger("viewfinder")

_NO_PAGE = Manifest(tab="")


class _ManifestHeader(msgspec.Struct):
    tab: Token


async def publish_manifest(conversation: Conversation, payload: object, input_id: str) -> None:
    """Record the page that a message is sent from. Call this just before `send`.

    Args:
        conversation: The conversation that receives the message.
        payload: The manifest as untrusted JSON. If it is None or names no tab, the conversation
            has no page from this message on.
        input_id: The id that is passed to `send`.
    """
    log = await ManifestLog.from_conversation(conversation)
    manifest = _sanitize_manifest(payload, log) or _NO_PAGE
    is_empty = not (manifest.actions or manifest.context or manifest.problem)
    if is_empty and not log.last_input_tab:
        manifest = _NO_PAGE  # A conversation that does not use the page gets no records.
    diff = log.compute_diff(manifest)
    if manifest.tab != log.last_input_tab:
        diff["input"] = input_id
    await _write_diff(conversation, diff, manifest)


async def refresh_manifest(
    conversation: Conversation, tab: str, payload: object, *, by_call: bool = False
) -> None:
    """Record a tab's current manifest, without making it the conversation's active tab.

    Args:
        conversation: The conversation whose log receives the manifest.
        tab: The tab's id.
        payload: The manifest as untrusted JSON. It is ignored unless it names `tab`.
        by_call: Whether a call caused the change. Navigation by the user invalidates the calls
            that the model has already made; navigation by a call does not.
    """
    log = await ManifestLog.from_conversation(conversation)
    manifest = _sanitize_manifest(payload, log)
    if manifest is None or manifest.tab != tab:
        return
    diff = log.compute_diff(manifest)
    if by_call:
        diff["by_call"] = True
    await _write_diff(conversation, diff, manifest)


async def _write_diff(conversation: Conversation, diff: ManifestDiff, manifest: Manifest) -> None:
    """Append `diff` unless it changes nothing, and warn if it introduces a `problem`."""
    if diff["set"].get("problem"):
        logger.warning(
            "A tab of conversation %s published an invalid manifest: %r",
            conversation.id,
            manifest.problem,
        )
    if diff["set"] or "input" in diff:
        await conversation.record(MANIFEST_RECORD, diff)


def _sanitize_manifest(payload: object, log: ManifestLog) -> Manifest | None:
    """Return the valid part of `payload`, with the rest described in `problem`.

    Return None if `payload` names no tab.
    """
    try:
        tab = msgspec.convert(payload, _ManifestHeader).tab
    except msgspec.ValidationError:
        return None
    try:
        manifest = _parse_manifest(payload)
    except (ValueError, msgspec.ValidationError) as error:
        return Manifest(tab, problem=f"The page cannot be used: {error}.")

    valid_actions = []
    problems = [manifest.problem] if manifest.problem else []
    for action in manifest.actions:
        try:
            if not log.has_logged_action(action):  # A logged action has passed this check.
                check_schema(action.parameters)
        except ValueError as error:
            problems.append(f"The action {action.name!r} has an unusable schema: {error}.")
        else:
            valid_actions.append(action)
    return copy.replace(manifest, actions=valid_actions, problem=" ".join(problems) or None)


def _parse_manifest(payload: object) -> Manifest:
    """Convert `payload` to a `Manifest`. Raise `ValueError` if it exceeds a size limit."""
    if len(msgspec.json.encode(payload)) > MAX_MANIFEST_BYTES:
        raise ValueError(f"it is over {MAX_MANIFEST_BYTES} bytes")
    manifest = msgspec.convert(payload, Manifest)
    if len(manifest.actions) > MAX_ACTIONS:
        raise ValueError(f"it has over {MAX_ACTIONS} actions")
    return manifest
