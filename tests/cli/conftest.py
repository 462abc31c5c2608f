import pytest

from tests.cli.shell import Shell


@pytest.fixture
def shell(tmp_path):
    """A `Shell` whose working directory is `tmp_path`."""
    with Shell(tmp_path) as shell:
        yield shell
