"""Tools for testing agents with no provider. Assertions see the request that one would get."""

from viewfinder.testing.harness import HookHarness, render
from viewfinder.testing.prefix import assert_prefix_kept, fresh_size
from viewfinder.testing.recording import Recording, assert_replays
from viewfinder.testing.scripted import Say, ScriptedModel, call

__all__ = [
    "HookHarness",
    "Recording",
    "Say",
    "ScriptedModel",
    "assert_prefix_kept",
    "assert_replays",
    "call",
    "fresh_size",
    "render",
]
