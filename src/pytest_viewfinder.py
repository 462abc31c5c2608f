"""Viewfinder's pytest plugin.

pytest imports this module on every run, so it is outside the `viewfinder` package, and imports
that package only for a test that uses the fixture.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from viewfinder.testing import ScriptedModel


@pytest.fixture
def scripted_model() -> Iterator[ScriptedModel]:
    """An empty `ScriptedModel`. Add steps with `.add(...)`; the test fails if any is unused."""
    # pytest reads every global of a plugin, which would resolve a `lazy import` at start-up.
    from viewfinder.testing import ScriptedModel  # noqa: PLC0415

    with ScriptedModel() as model:
        yield model
