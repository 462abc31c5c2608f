import pytest

pytest.register_assert_rewrite("tests.durability.shop")

from tests.stores.postgres import postgres, postgres_url  # noqa: E402, F401
