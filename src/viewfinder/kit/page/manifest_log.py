"""The log format of manifests: each entry's value is stored once, and later records are diffs.

An entry's key is a scalar field of `Manifest` (`place`, `problem`), or a list field and an item's
name (`actions:navigate`, `context:cart`).
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

import msgspec

from viewfinder import Conversation
from viewfinder.events import Recorded
from viewfinder.kit.page.protocol import Manifest, PageAction
from viewfinder.kit.page.schemas import JsonObject

MANIFEST_RECORD = "page"


class ManifestDiff(TypedDict):
    """The data of one `page` record."""

    tab: str
    set: dict[str, str | None]
    """The digest of each changed entry by key, or None for an entry that was removed."""
    new: NotRequired[JsonObject]
    """The values that no earlier record holds, by digest."""
    input: NotRequired[str]
    """The id of the input from which `tab` is the conversation's active tab."""
    by_call: NotRequired[bool]
    """Whether a call caused the change, rather than the user."""


class TabSwitch(NamedTuple):
    """An input that came from a different tab than the previous input."""

    input_id: str
    tab: str


class ContextVersion(NamedTuple):
    """A context entry's data, and the `seq` of the record that set it."""

    seq: int
    data: Any


class _EntryVersion(NamedTuple):
    seq: int
    digest: str


@dataclass(slots=True)
class _TabState:
    digests: dict[str, str] = field(default_factory=dict)
    user_navigation_count: int = 0


class ManifestLog:
    """The state that results from applying a log's `page` records in order."""

    def __init__(self, records: Sequence[Recorded]) -> None:
        self.tab_switches: list[TabSwitch] = []
        self._values_by_digest: JsonObject = {}
        self._tabs: dict[str, _TabState] = {}
        self._latest_versions: dict[str, _EntryVersion] = {}
        """The last version of every entry in any tab, including entries that were removed."""
        for record in records:
            self._apply_diff(record.data, record.seq)

    @classmethod
    async def from_conversation(cls, conversation: Conversation) -> Self:
        """Read the `page` records of `conversation`."""
        return cls(await conversation.records(MANIFEST_RECORD))

    @property
    def last_input_tab(self) -> str:
        """The tab that sent the latest input, or an empty string if that input had no page."""
        return self.tab_switches[-1].tab if self.tab_switches else ""

    def get_manifest(self, tab: str) -> Manifest | None:
        """Return the latest manifest of `tab`, or None if it has published none."""
        if not tab or tab not in self._tabs:
            return None
        fields: JsonObject = {"tab": tab, "actions": [], "context": []}
        # Sorted, so that the page's mount order does not invalidate the prompt cache.
        for key, digest in sorted(self._tabs[tab].digests.items()):
            field_name, separator, _ = key.partition(":")
            if separator:
                fields[field_name].append(self._values_by_digest[digest])
            else:
                fields[field_name] = self._values_by_digest[digest]
        return msgspec.convert(fields, Manifest)

    def get_navigation_id(self, tab: str) -> str:
        """Return a value that changes whenever the user, rather than a call, navigates `tab`."""
        return f"{tab}:{self._tabs[tab].user_navigation_count}"

    def get_latest_context(self, name: str) -> ContextVersion:
        """Return the last version of the context entry `name` in any tab, or `(0, None)`."""
        version = self._latest_versions.get(f"context:{name}")
        if version is None:
            return ContextVersion(seq=0, data=None)
        return ContextVersion(version.seq, self._values_by_digest[version.digest].get("data"))

    def has_logged_context(self, *, stable: bool) -> bool:
        """Whether any tab ever published a context entry with data and this `stable` flag."""
        return any(
            isinstance(value, dict) and "data" in value and value.get("stable", False) == stable
            for value in self._values_by_digest.values()
        )

    def has_logged_action(self, action: PageAction) -> bool:
        """Whether any tab ever published an action equal to `action`."""
        return _hash_value(msgspec.to_builtins(action)) in self._values_by_digest

    def compute_diff(self, manifest: Manifest) -> ManifestDiff:
        """Return the record that makes `manifest` the latest manifest of its tab."""
        values = _split_into_entries(manifest)
        digests = {key: _hash_value(value) for key, value in values.items()}
        previous_digests = self._tabs.get(manifest.tab, _TabState()).digests
        changed_digests = {
            key: digests.get(key)
            for key in previous_digests | digests
            if previous_digests.get(key) != digests.get(key)
        }
        new_values = {
            digest: values[key]
            for key, digest in digests.items()
            if digest not in self._values_by_digest
        }
        diff = ManifestDiff(tab=manifest.tab, set=changed_digests)
        if new_values:
            diff["new"] = new_values
        return diff

    def _apply_diff(self, diff: ManifestDiff, seq: int) -> None:
        tab = self._tabs.setdefault(diff["tab"], _TabState())
        self._values_by_digest.update(diff.get("new", ()))
        for key, digest in diff["set"].items():
            if digest is None:
                tab.digests.pop(key, None)
            else:
                tab.digests[key] = digest
                self._latest_versions[key] = _EntryVersion(seq, digest)
        if "place" in diff["set"] and not diff.get("by_call"):
            tab.user_navigation_count += 1
        if "input" in diff:
            self.tab_switches.append(TabSwitch(diff["input"], diff["tab"]))


def has_action_changes(diff: ManifestDiff) -> bool:
    """Whether `diff` adds, changes or removes an action."""
    return any(key.startswith("actions:") for key in diff["set"])


def _split_into_entries(manifest: Manifest) -> JsonObject:
    """Return the non-empty entries of `manifest` as JSON values, by key."""
    entries: JsonObject = {}
    if manifest.place:
        entries["place"] = manifest.place
    if manifest.problem:
        entries["problem"] = manifest.problem
    for action in manifest.actions:
        entries[f"actions:{action.name}"] = msgspec.to_builtins(action)
    for context_entry in manifest.context:
        entries[f"context:{context_entry.name}"] = msgspec.to_builtins(context_entry)
    return entries


def _hash_value(value: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(value), digest_size=8).hexdigest()
