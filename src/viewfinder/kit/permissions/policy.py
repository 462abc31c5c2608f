"""The `Permissions` policy, which applies rules, roots and a mode in a fixed order."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Literal

from viewfinder import Access, Decision, Proposal, UsageError
from viewfinder.kit.coding import resolve_path
from viewfinder.kit.permissions.rules import Rule, get_access_root

Mode = Literal["plan", "strict", "balanced", "accept-edits", "trust"]
type _Verdict = Literal["allow", "ask", "deny"]

# Every mode allows reading. "other" is a tool that declares no access and is not read-only.
_VERDICTS_BY_MODE: Mapping[str, Mapping[str, _Verdict]] = frozendict(
    {
        "plan": {"write": "deny", "shell": "deny", "network": "deny", "other": "deny"},
        "strict": {"write": "ask", "shell": "deny", "network": "deny", "other": "deny"},
        "balanced": {"write": "ask", "shell": "ask", "network": "ask", "other": "allow"},
        "accept-edits": {"write": "allow", "shell": "ask", "network": "ask", "other": "allow"},
        "trust": {"write": "allow", "shell": "allow", "network": "allow", "other": "allow"},
    }
)
_CONSTRUCTOR_OPTIONS = ("allow", "ask", "deny", "write_roots", "read_roots", "outside", "audit")


class Permissions:
    """A policy made of a mode, roots and rules, for `Agent(policy=...)`.

    A rule is a tool's name, with `*` as a wildcard, or `read:GLOB`, `write:GLOB`, `shell:WORDS`
    or `network:HOST`. In `deny` and `ask`, a kind alone, such as `shell`, covers all such access.

    Args:
        mode: Decides a call that no rule matches. It can be assigned later.
        allow: Rules for calls that run without approval.
        ask: Rules for calls that need approval. They take precedence over `allow`.
        deny: Rules for calls that are denied. They take precedence over everything else.
        write_roots: Directories that may be read and written. By default, each tool's own root.
        read_roots: Directories that may only be read, even inside a write root.
        outside: The verdict for a path that is in no root.
        audit: Called with each proposal and its decision. If it raises, the call is denied.

    Raises:
        UsageError: `mode`, `outside` or a rule is invalid, or a string is given for a list.
    """

    def __init__(
        self,
        mode: Mode = "balanced",
        *,
        allow: Sequence[str] = (),
        ask: Sequence[str] = (),
        deny: Sequence[str] = (),
        write_roots: Sequence[str | os.PathLike[str]] | None = None,
        read_roots: Sequence[str | os.PathLike[str]] = (),
        outside: Literal["ask", "deny"] = "deny",
        audit: Callable[[Proposal, Decision], object] | None = None,
    ) -> None:
        _check_lists(
            allow=allow, ask=ask, deny=deny, write_roots=write_roots, read_roots=read_roots
        )
        if outside not in ("ask", "deny"):
            raise UsageError(f"outside must be 'ask' or 'deny', got {outside!r}.")
        self.mode = mode
        self._allow_rules = [Rule(text, is_restrictive=False) for text in allow]
        self._ask_rules = [Rule(text, is_restrictive=True) for text in ask]
        self._deny_rules = [Rule(text, is_restrictive=True) for text in deny]
        self._write_roots = None if write_roots is None else list(map(resolve_path, write_roots))
        self._read_roots = list(map(resolve_path, read_roots))
        self._outside_verdict = outside
        self._audit = audit

    def __setattr__(self, name: str, value: object) -> None:
        # A subclass may have attributes of its own with these names.
        if name in _CONSTRUCTOR_OPTIONS and type(self) is Permissions:
            raise UsageError(
                f"{name} cannot be assigned. Assign agent.policy = Permissions({name}=...) instead."
            )
        super().__setattr__(name, value)

    @property
    def mode(self) -> Mode:
        """The current mode. Assigning it affects every conversation that uses this policy."""
        return self._mode

    @mode.setter
    def mode(self, mode: Mode) -> None:
        if mode not in _VERDICTS_BY_MODE:
            modes = ", ".join(_VERDICTS_BY_MODE)
            raise UsageError(f"There is no mode {mode!r}. Use one of: {modes}.")
        self._mode = mode

    async def __call__(self, proposal: Proposal) -> Decision:
        """Return the decision for `proposal`, after passing both to `audit`."""
        decision = self._exclude_restricted_files(proposal, self._decide_proposal(proposal))
        if self._audit:
            audit_result = self._audit(proposal, decision)
            if inspect.isawaitable(audit_result):
                await audit_result
        return decision

    def _decide_proposal(self, proposal: Proposal) -> Decision:
        access = proposal.access
        if rule := _find_matching_rule(self._deny_rules, proposal):
            return Decision("deny", f"The rule {rule.text!r} denies it.")
        if self._mode == "plan" and access and access.kind != "read":
            return Decision("deny", "In plan mode, read and plan but change nothing.")
        if decision := self._decide_by_roots(access):
            return decision
        if rule := _find_matching_rule(self._ask_rules, proposal):
            return Decision("ask", f"The rule {rule.text!r} asks for approval.")
        if rule := _find_matching_rule(self._allow_rules, proposal):
            return Decision("allow", f"The rule {rule.text!r} allows it.")
        return self._decide_by_mode(proposal)

    def _decide_by_roots(self, access: Access | None) -> Decision | None:
        """Return a decision if the roots do not permit a file access. The innermost root counts."""
        if access is None or access.kind not in ("read", "write"):
            return None
        write_roots = [get_access_root(access)] if self._write_roots is None else self._write_roots
        roots = [*self._read_roots, *write_roots]
        enclosing_roots = [root for root in roots if PurePath(access.target).is_relative_to(root)]
        if not enclosing_roots:
            root_names = ", ".join(map(str, roots)) or "every root"
            return Decision(self._outside_verdict, f"The path is outside {root_names}.")
        innermost_root = max(enclosing_roots, key=lambda root: len(root.parts))
        if access.kind == "write" and innermost_root in self._read_roots:
            return Decision("deny", f"{innermost_root} is read-only.")
        return None

    def _decide_by_mode(self, proposal: Proposal) -> Decision:
        access = proposal.access
        reason = f"The mode is {self._mode}."
        verdicts = _VERDICTS_BY_MODE[self._mode]
        if access is None:
            is_read_only = proposal.tool.options.get("read_only")
            return Decision("allow" if is_read_only else verdicts["other"], reason)
        if access.kind == "read":
            return Decision("allow", reason)
        if access.kind == "write" and self._mode == "accept-edits" and _is_in_git_directory(access):
            return Decision("ask", "Git runs commands that are written in .git.")
        verdict = verdicts[access.kind]
        remember_key = f"{access.kind}:{access.target}" if verdict == "ask" else None
        return Decision(verdict, reason, remember=remember_key)

    def _exclude_restricted_files(self, proposal: Proposal, decision: Decision) -> Decision:
        """Add the globs of restrictive `read:` rules to a reading tool's `exclude` argument.

        Otherwise a search of a directory would read the files that those rules protect.
        """
        access = proposal.access
        has_exclude_parameter = "exclude" in proposal.tool.spec.parameters.get("properties", ())
        if not (access and access.kind == "read" and has_exclude_parameter):
            return decision
        # An `ask` rule that matches the call itself is satisfied by the call's approval.
        unmatched_ask_rules = [
            rule for rule in self._ask_rules if not rule.matches_proposal(proposal)
        ]
        restricted_globs = [
            glob
            for rule in [*self._deny_rules, *unmatched_ask_rules]
            if rule.kind == "read"
            for glob in rule.resolve_globs(access)
        ]
        if not restricted_globs:
            return decision
        requested_globs = proposal.arguments.get("exclude") or ()
        exclude = list(dict.fromkeys([*requested_globs, *restricted_globs]))
        return copy.replace(decision, arguments={**proposal.arguments, "exclude": exclude})


def _check_lists(**options: object) -> None:
    """Raise `UsageError` for a string or a mapping, which would be iterated in the wrong way."""
    for name, value in options.items():
        if isinstance(value, str | os.PathLike):
            raise UsageError(f"Rules and roots come in lists. Pass {name}=[{value!r}].")
        if isinstance(value, Mapping):
            raise UsageError(f"{name}= takes a list, as in deny=['shell:rm'], not a mapping.")


def _find_matching_rule(rules: Sequence[Rule], proposal: Proposal) -> Rule | None:
    return next((rule for rule in rules if rule.matches_proposal(proposal)), None)


def _is_in_git_directory(access: Access) -> bool:
    return ".git" in PurePath(access.target.casefold()).parts
