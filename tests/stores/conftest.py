import pytest

from tests.stores.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres"])
def store_location(request, tmp_path):
    """The path or URL of an empty store that several processes can share."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("postgres_url")
