"""A store in PostgreSQL, which any number of machines can share."""

from viewfinder.extras import require_extra

with require_extra("PostgresStore", "postgres"):
    from viewfinder.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
