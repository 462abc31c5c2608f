"""Matching of the elements that a component renders to those of its previous render.

Paths number siblings in order (`Row`, `Row#2`), so they change when one appears or disappears.
Slots belong to a component's `instance_id`, which does not. An element with a `key=` needs no
matching, since its id follows from its parent's.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence

from viewfinder.tree.component import Element
from viewfinder.tree.hook_calls import are_values_equal
from viewfinder.tree.scope import Scope

type _GroupKey = tuple[str, str]
"""The parent's instance id, and the component's name."""
type _Siblings = dict[str, Element]
"""Elements by instance id, in tree order."""
type SiblingGroups = dict[_GroupKey, _Siblings]

_instance_numbers = itertools.count()


def group_siblings(scopes: Iterable[Scope]) -> SiblingGroups:
    """Return the elements of `scopes`, for `SiblingMatcher` to use in the next render."""
    groups: SiblingGroups = {}
    for scope in scopes:
        if scope.element.key is None:
            groups.setdefault(_get_group_key(scope), {})[scope.instance_id] = scope.element
    return groups


class SiblingMatcher:
    """Assigns the instance ids of one render pass."""

    __slots__ = ("_unmatched",)

    def __init__(self, previous_groups: SiblingGroups) -> None:
        self._unmatched = dict(previous_groups)

    def assign_instance_ids(self, children: Sequence[Scope]) -> None:
        """Give each of one component's `children` its previous instance id, or else a new one."""
        groups: dict[_GroupKey, list[Scope]] = {}
        for child in children:
            if child.element.key is None:
                groups.setdefault(_get_group_key(child), []).append(child)
        for key, scopes in groups.items():
            old_siblings = self._unmatched.pop(key, {})
            if _is_unchanged(old_siblings, scopes):
                for scope, instance_id in zip(scopes, old_siblings, strict=True):
                    scope.instance_id = instance_id
            else:  # The children of a `Last` node may match the remaining ones later.
                self._unmatched[key] = _match_siblings(old_siblings, scopes)


def _get_group_key(scope: Scope) -> _GroupKey:
    return scope.parent_id, scope.element.function.__name__


def _is_unchanged(old_siblings: _Siblings, scopes: Sequence[Scope]) -> bool:
    """Return whether there is one element as before, or the same expressions created them."""
    if len(old_siblings) != len(scopes):
        return False
    pairs = zip(old_siblings.values(), scopes, strict=True)
    return len(scopes) == 1 or all(old.site == scope.element.site for old, scope in pairs)


def _match_siblings(old_siblings: _Siblings, scopes: Sequence[Scope]) -> _Siblings:
    """Assign the instance ids of `scopes`, and return the `old_siblings` that match none."""
    criteria: list[Callable[[Element, Element], bool]] = [
        lambda old, new: old.site == new.site and _have_equal_props(old, new),
        lambda old, new: old.site == new.site,
        _have_equal_props,
    ]
    old_sites = {old.site for old in old_siblings.values()}
    if old_sites.isdisjoint(scope.element.site for scope in scopes):
        criteria.append(lambda old, new: True)  # Another branch of the parent renders them.
    unmatched = dict(old_siblings)
    for scope in scopes:
        scope.instance_id = ""
    for is_match, scope in itertools.product(criteria, scopes):
        matches = (old_id for old_id, old in unmatched.items() if is_match(old, scope.element))
        if not scope.instance_id and (old_id := next(matches, None)):
            scope.instance_id = old_id
            del unmatched[old_id]
    for scope in scopes:
        scope.instance_id = scope.instance_id or str(next(_instance_numbers))
    return unmatched


def _have_equal_props(first: Element, second: Element) -> bool:
    return are_values_equal((first.args, first.kwargs), (second.args, second.kwargs))
