"""The keys under which the log stores state. Their format is stored data."""

import functools
from collections.abc import Iterable
from typing import Literal

from viewfinder.records.errors import UsageError
from viewfinder.records.text import replace_surrogates

type Lifetime = Literal["conversation", "run"]

RUN_STATE_PREFIX = "~"
"""The first character of the key of state that is deleted when its run ends."""


@functools.lru_cache(4096)
def build_state_key(key_prefix: str, name: str, lifetime: Lifetime) -> str:
    """Return the log key of the state `name` in the scope `key_prefix`."""
    if lifetime not in ("conversation", "run"):
        raise UsageError(f"A state's lifetime is 'conversation' or 'run', not {lifetime!r}.")
    lifetime_prefix = RUN_STATE_PREFIX if lifetime == "run" else ""
    return lifetime_prefix + key_prefix + _escape_segment(replace_surrogates(name))


def build_key_prefix(element_keys: Iterable[object]) -> str:
    """Return the prefix of the state keys below elements with these `key=`s, outermost first."""
    return "".join([f"{_escape_segment(str(key))}/" for key in element_keys])


def _escape_segment(segment: str) -> str:
    """Percent-encode the scope separator and `RUN_STATE_PREFIX`, so that keys cannot collide."""
    return segment.replace("%", "%25").replace("/", "%2F").replace("~", "%7E")
