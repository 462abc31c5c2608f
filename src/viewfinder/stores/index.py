"""The index tables `conversations` and `waits`, whose layout SQLite and PostgreSQL share."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple, Self

from viewfinder.records.events import Pending
from viewfinder.records.ids import ALL_TENANTS, normalize_id
from viewfinder.records.info import ConversationInfo
from viewfinder.stores.codec import decode_info, encode_json, to_json_text
from viewfinder.stores.queries import Query, WaitQuery

FORMAT_1_INDEX_STATEMENTS = (
    "CREATE INDEX recent ON conversations (parent, updated, id)",
    "CREATE INDEX filed ON conversations (agent, parent, updated, id)",
    "CREATE INDEX owned ON conversations (owner, parent, updated, id) WHERE owner IS NOT NULL",
    "CREATE INDEX running ON conversations (parent) WHERE status = 'running'",
    "CREATE INDEX waiting ON conversations (parent, updated, id) WHERE status = 'waiting'",
    "CREATE INDEX pending ON conversations (parent, updated, id) WHERE pending",
    "CREATE INDEX deadlines ON conversations (deadline) WHERE deadline IS NOT NULL",
)

_NO_TENANT_KEY = "#"
"""`to_key` never returns this. Unlike NULL, it is compared with `=`, and so keeps index order."""
_HAS_TENANT = f"tenant <> '{_NO_TENANT_KEY}'"

FORMAT_2_INDEX_STATEMENTS = (
    f"CREATE INDEX tenants ON conversations (tenant, parent, updated, id) WHERE {_HAS_TENANT}",
    "CREATE INDEX waits_by_agent ON waits (agent, cursor)",
    "CREATE INDEX waits_by_role ON waits (agent, role, cursor)",
    "CREATE INDEX waits_by_owner ON waits (agent, owner, cursor)",
    "CREATE INDEX waits_by_tenant ON waits (agent, tenant, cursor)",
    "CREATE INDEX waits_by_tenant_role ON waits (agent, tenant, role, cursor)",
)

_HASH_LENGTH = 38
# The status is a literal, because a query planner uses no partial index for a parameter.
_STATUS_CONDITIONS = frozendict(
    {status: f"status = '{status}'" for status in ("idle", "running", "waiting")}
)


def to_key(text: str, max_length: int = 200) -> str:
    """Return `text` as a column stores it: unchanged, or `#` and its hash.

    Text is hashed if it exceeds `max_length`, is not printable ASCII, or starts with `#`. Keys are
    therefore unaffected by NUL, the database's encoding and the size limit of an index entry.
    """
    if type(text) is not str:
        text = normalize_id(text, "id=")
    if len(text) <= max_length and text.isascii() and text.isprintable() and text[:1] != "#":
        return text
    return "#" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_HASH_LENGTH]


def _to_tenant_key(tenant: str | None) -> str:
    return _NO_TENANT_KEY if tenant is None else to_key(tenant)


class IndexRow(NamedTuple):
    """A row of `conversations`. `info` is the whole entry; the other columns are for queries."""

    id: str
    agent: str
    owner: str | None
    parent: str
    created: float
    updated: float
    seq: int
    status: str
    has_waits: bool
    deadline: float | None
    holder: str | None
    info: bytes
    tenant: str
    waits: str | None
    """A JSON object of each wait's role by its cursor. Triggers copy it to the table `waits`."""

    @classmethod
    def from_info(cls, info: ConversationInfo) -> Self:
        """Return the row that stores `info`."""
        return cls(
            id=to_key(info.id),
            agent=to_key(info.agent),
            owner=None if info.owner is None else to_key(info.owner),
            parent=to_key(info.parent.conversation) if info.parent else "",
            created=info.created_at,
            updated=info.updated_at,
            seq=info.seq,
            status="deleted" if info.is_deleted else info.status,
            has_waits=bool(info.pending),
            # `due` finds an abandoned deletion through the index of expired deadlines.
            deadline=0.0 if info.is_deleted else info.deadline,
            holder=info.holder and to_key(info.holder),
            info=encode_json(info),
            tenant=_to_tenant_key(info.tenant),
            waits=_encode_wait_roles(info.pending) if info.pending and not info.parent else None,
        )


def _encode_wait_roles(waits: Iterable[Pending]) -> str:
    return to_json_text({wait.cursor: wait.role and to_key(wait.role) for wait in waits})


class Clauses(NamedTuple):
    """A SQL statement or its last clauses, and the values of its `?` placeholders."""

    sql: str
    parameters: list[str | float]


def build_page_clauses(query: Query) -> Clauses:
    """Return the WHERE, ORDER BY and LIMIT clauses that select the page of `query`."""
    conditions = ["parent = ?"]
    parameters: list[str | float] = [to_key(query.parent or "")]
    if query.agents is not None:
        placeholders = ", ".join("?" * len(query.agents))
        conditions.append(f"agent IN ({placeholders or 'NULL'})")
        parameters += map(to_key, query.agents)
    if query.owner is not None:
        conditions.append("owner = ?")
        parameters.append(to_key(query.owner))
    if query.tenant is not ALL_TENANTS:
        conditions.append("tenant = ?")
        parameters.append(_to_tenant_key(query.tenant))
    if isinstance(query.tenant, str):
        conditions.append(_HAS_TENANT)  # The condition of the partial index.
    if not query.include_deleted:
        conditions.append("status <> 'deleted'")
    if query.status:
        conditions.append(_STATUS_CONDITIONS.get(query.status, "false"))
    if query.pending:
        conditions.append("has_waits")
    if query.before:
        updated_at, conversation_id = query.before
        conditions.append("(updated, id) < (?, ?)")
        parameters += (updated_at, to_key(conversation_id))
    parameters.append(query.limit)
    sql = f"WHERE {' AND '.join(conditions)} ORDER BY updated DESC, id DESC LIMIT ?"
    return Clauses(sql, parameters)


def build_wait_statement(query: WaitQuery, index_hint: str = "") -> Clauses:
    """Return the statement that selects the page of `query`, as rows for `decode_waits`."""
    keys = {"agent": to_key(query.agent)}
    if query.role is not None:
        keys["role"] = to_key(query.role)
    if query.owner is not None:
        keys["owner"] = to_key(query.owner)
    if query.tenant is not ALL_TENANTS:
        keys["tenant"] = _to_tenant_key(query.tenant)
    conditions = " AND ".join(f"{column} = ?" for column in keys)
    sql = f"""
        SELECT cursor, (SELECT info FROM conversations WHERE id = conversation)
        FROM waits {index_hint} WHERE {conditions} AND cursor > ? ORDER BY cursor LIMIT ?"""
    return Clauses(sql, [*keys.values(), query.after or "", query.limit])


def decode_waits(rows: Iterable[tuple[str, bytes]]) -> list[Pending]:
    """Return the wait of each row, which has its cursor and its conversation's index entry."""
    waits_by_cursor: dict[str, Pending] = {}
    page = []
    for cursor, entry in rows:
        if cursor not in waits_by_cursor:
            waits_by_cursor |= {wait.cursor: wait for wait in decode_info(entry).pending}
        page.append(waits_by_cursor[cursor])
    return page
