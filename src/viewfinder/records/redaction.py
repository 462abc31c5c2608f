"""Keeps the credentials in the settings `extra` and `provider_tools` out of logs and messages.

Both are sent to the provider verbatim, so a credential may be under any field. Every value is
therefore hidden unless it is known to be harmless.
"""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

from viewfinder.records.content import Json
from viewfinder.records.events import InputQueued, LogEvent, Prompted

VERBATIM_SETTINGS = ("extra", "provider_tools")

_PLACEHOLDER = "[hidden]"
_MIN_SECRET_LENGTH = 8
_MAX_PUBLIC_NUMBER = 1_000_000
_PUBLIC_FIELDS = frozenset(
    {
        "allowed_domains",
        "blocked_domains",
        "effort",
        "include",
        "modalities",
        "name",
        "provider_tools",
        "reasoning_effort",
        "require_approval",
        "search_context_size",
        "service_tier",
        "summary",
        "truncation",
        "type",
        "verbosity",
    }
)
"""The fields whose strings are kept, if they also match `_KEYWORD_PATTERN`."""
_KEYWORD_PATTERN = re.compile(r"[a-z]{1,16}([_.][a-z]{1,16}){0,4}(_\d{8}|_\d{4}_\d\d_\d\d)?")
"""Matches an enum value, such as `flex` or `web_search_20250305`."""
_FIELD_NAME_PATTERN = re.compile(r"[A-Za-z_.$-]{1,40}\d{0,2}|\d{1,6}")
_SECRET_SEPARATOR_PATTERN = re.compile(r"""[\s"'\\/?&=:@,;]+""")


def redact_settings(settings: Json) -> Json:
    """Return `settings` with `[hidden]` for each value that could be a credential."""
    redacted = {
        name: _redact_value(settings[name], name) for name in VERBATIM_SETTINGS if name in settings
    }
    return {**settings, **redacted} if redacted else settings


def redact_event(event: LogEvent) -> LogEvent:
    """Return `event` without the possible credentials in `extra` and `provider_tools`.

    Only a log that was written in format 1 has them. Apply this before you show or export one.
    """
    if type(event) is Prompted and event.settings:
        return copy.replace(event, settings=redact_settings(event.settings))
    if type(event) is InputQueued and event.options:
        return copy.replace(event, options=redact_settings(event.options))
    return event


def redact_message(message: str, settings: Mapping[str, Any]) -> str:
    """Return the error `message` without the strings that `redact_settings` hides in `settings`."""
    secrets: set[str] = set()
    for name in VERBATIM_SETTINGS:
        for text in _iter_hidden_strings(settings.get(name), name):
            # A provider may quote only a part, such as the token of `Bearer TOKEN` or of a URL.
            secrets.update([text, *_SECRET_SEPARATOR_PATTERN.split(text)])
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_LENGTH:
            message = message.replace(secret, _PLACEHOLDER)
        elif secret:  # It may also be a part of an ordinary word, so only a quotation is replaced.
            for quote in "'\"":
                message = message.replace(f"{quote}{secret}{quote}", _PLACEHOLDER)
    return message


def _redact_value(value: object, field_name: str) -> object:
    if isinstance(value, Mapping):
        return {
            key if _is_field_name(key) else _PLACEHOLDER: _redact_value(item, key)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_redact_value(item, field_name) for item in value]
    return value if _is_public(value, field_name) else _PLACEHOLDER


def _iter_hidden_strings(value: object, field_name: str) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            if not _is_field_name(key):
                yield str(key)
            yield from _iter_hidden_strings(item, key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_hidden_strings(item, field_name)
    elif not _is_public(value, field_name):
        yield str(value)


def _is_field_name(key: object) -> bool:
    return _FIELD_NAME_PATTERN.fullmatch(str(key)) is not None


def _is_public(value: object, field_name: str) -> bool:
    if isinstance(value, str):
        return field_name in _PUBLIC_FIELDS and _KEYWORD_PATTERN.fullmatch(value) is not None
    return value is None or (isinstance(value, int | float) and abs(value) < _MAX_PUBLIC_NUMBER)
