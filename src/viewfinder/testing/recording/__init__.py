"""Replays a recorded conversation against changed code."""

from viewfinder.inspector import Recording
from viewfinder.testing.recording.assertion import assert_replays

__all__ = ["Recording", "assert_replays"]
