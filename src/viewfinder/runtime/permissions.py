"""Whether a tool call may run, according to the tool, the policies and earlier approvals."""

import copy
import logging
from typing import Any

from msgspec import Struct

from viewfinder.records.content import Json
from viewfinder.records.errors import ToolError
from viewfinder.records.info import ConversationInfo
from viewfinder.runtime.config import ConversationConfig
from viewfinder.runtime.failures import describe_error_for_model
from viewfinder.runtime.run_context import RunContext
from viewfinder.runtime.state import CallState
from viewfinder.runtime.state.runs import AnsweredWait, ApprovalKey
from viewfinder.tools.callables import await_if_needed, call_function
from viewfinder.tools.policy import ALLOW, Decision, Proposal, default_policy
from viewfinder.tools.results import to_json, to_text
from viewfinder.tools.tool import Tool

logger = logging.getLogger("viewfinder")

_VERDICT_STRICTNESS = frozendict({"allow": 0, "ask": 1, "deny": 2})


class Permission(Struct, frozen=True):
    """The decision on a call, and its validated arguments."""

    decision: Decision
    values: Json


async def check_call_permission(
    context: RunContext, call: CallState, tool: Tool[..., Any]
) -> Permission:
    """Decide on one of the model's calls, given the approvals that it has so far.

    Raises:
        ToolError: The arguments are invalid.
    """
    approvals = [
        answered
        for answered in call.answered_waits
        if answered.wait.kind == "approval" and answered.wait.child is None
    ]
    arguments = call.part.arguments
    for approval in approvals:
        if approval.answer.arguments is not None:
            arguments = approval.answer.arguments
    try:
        if not approvals and _is_unrestricted(context.config, tool):
            return Permission(ALLOW, tool.validate(arguments))
        with context.writer.cancel_scope:
            decision = await evaluate_policies(context.config, tool, arguments, context.state.info)
        values = tool.validate(arguments if decision.arguments is None else decision.arguments)
    except ToolError:
        raise
    except Exception as error:  # Raised by one of the application's validators.
        raise ToolError(describe_error_for_model(error, tool.name)) from error
    if decision.verdict == "ask":
        decision = _apply_approvals(context, decision, approvals)
    return Permission(decision, values)


async def evaluate_policies(
    config: ConversationConfig, tool: Tool[..., Any], arguments: Json, info: ConversationInfo
) -> Decision:
    """Return the strictest decision, with the final arguments. A policy that fails denies.

    Raises:
        ToolError: The arguments are invalid.
    """
    try:
        decision = await _find_strictest_decision(config, tool, arguments, info)
        role = _resolve_approval_role(decision, tool, info)
    except ToolError:
        raise
    except Exception as error:
        logger.exception("The permission check for %s failed", tool.name)
        return Decision("deny", f"The permission check failed with {type(error).__name__}.")
    return copy.replace(
        decision,
        reason=decision.reason and to_text(decision.reason),
        role=role,
        timeout=decision.timeout or tool.options.get("approval_timeout"),
    )


def _is_unrestricted(config: ConversationConfig, tool: Tool[..., Any]) -> bool:
    if config.policies:
        return False
    return not (tool.options and ("access" in tool.options or tool.requires_approval))


def _apply_approvals(
    context: RunContext, decision: Decision, approvals: list[AnsweredWait]
) -> Decision:
    """Turn an `ask` into an `allow` if the last approval, or a remembered one, covers it."""
    if approvals:
        wait, answer = approvals[-1]
        approved_arguments = wait.arguments if answer.arguments is None else answer.arguments
        if wait.role == decision.role and approved_arguments == decision.arguments:
            reason = f"approved by {answer.by or 'the owner'}"
            return Decision("allow", reason, arguments=approved_arguments)
    key = ApprovalKey(decision.remember, decision.role)
    if context.subagents.has_remembered_approval(context.state, key):
        return Decision("allow", f"remembered: {decision.remember}", arguments=decision.arguments)
    return decision


async def _find_strictest_decision(
    config: ConversationConfig, tool: Tool[..., Any], arguments: Json, info: ConversationInfo
) -> Decision:
    strictest = ALLOW
    proposal = await _build_proposal(tool, arguments, info)
    for policy in config.policies or (default_policy,):
        decision = await await_if_needed(policy(proposal))
        if not isinstance(decision, Decision) or decision.verdict not in _VERDICT_STRICTNESS:
            raise TypeError(f"A policy must return a Decision, not {decision!r}.")
        if decision.arguments is not None:
            proposal = await _build_proposal(tool, to_json(decision.arguments), info)
        if strictest is ALLOW or _rank_strictness(decision) > _rank_strictness(strictest):
            strictest = decision
    if proposal.requires_approval and strictest.verdict == "allow":
        scope = f"tool:{config.agent.name}.{tool.name}"
        if get_scope := tool.options.get("approval_scope"):
            scope += f":{get_scope(tool.validate(proposal.arguments))}"
        strictest = Decision("ask", remember=scope)
    return copy.replace(strictest, arguments=proposal.arguments)


def _rank_strictness(decision: Decision) -> tuple[int, bool, bool]:
    """Between equal verdicts, a required role is stricter, and then an approval for one call."""
    requires_role = decision.role is not None
    is_single_use = decision.remember is None
    return _VERDICT_STRICTNESS[decision.verdict], requires_role, is_single_use


def _resolve_approval_role(
    decision: Decision, tool: Tool[..., Any], info: ConversationInfo
) -> str | None:
    role = decision.role or tool.options.get("approval_role")
    if not callable(role):
        return role
    role_name = role(info)
    if not (role_name and isinstance(role_name, str)):
        raise TypeError(f"approval_role must return the name of a role, not {role_name!r}.")
    return role_name


async def _build_proposal(
    tool: Tool[..., Any], arguments: Json, info: ConversationInfo
) -> Proposal:
    values = tool.validate(arguments)
    options = tool.options
    access = await call_function(options["access"], values) if "access" in options else None
    requirement = tool.requires_approval
    requires_approval = (
        await await_if_needed(requirement(values)) if callable(requirement) else requirement
    )
    return Proposal(
        tool=tool,
        arguments=arguments,
        conversation=info,
        access=access,
        requires_approval=bool(requires_approval),
    )
