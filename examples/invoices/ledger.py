"""The invoices, in SQLite."""

import sqlite3
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

type Status = Literal["paid", "open", "overdue"]

_PAYMENT_TERM_DAYS = 30
_SCHEMA = """
CREATE TABLE invoices (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    customer TEXT NOT NULL,
    cents INTEGER NOT NULL,
    due TEXT NOT NULL,
    paid INTEGER NOT NULL DEFAULT 0
)
"""
_SELECT = """
SELECT id, customer, cents / 100.0 AS amount, due,
    CASE WHEN paid THEN 'paid' WHEN due < date('now', 'localtime') THEN 'overdue' ELSE 'open' END
    AS status
FROM invoices
"""
# Fictional invoices: the id, customer, amount, days until it is due, and whether it is paid.
_SAMPLE_ROWS = [
    (101, "Alder Bakery", 480, -52, True),
    (102, "Birch Dental", 1250, -31, False),
    (103, "Cedar Books", 320, -24, True),
    (104, "Elm Logistics", 2900, -12, False),
    (105, "Hazel Studio", 760, -4, False),
    (106, "Alder Bakery", 540, 9, False),
    (107, "Maple Hotels", 4100, 16, True),
    (108, "Cedar Books", 615, 27, False),
]


class InvoiceDraft(BaseModel):
    customer: str = Field(min_length=1, max_length=80)
    amount: float = Field(ge=0.01, le=1_000_000)


class Invoice(InvoiceDraft):
    id: int
    due: date
    status: Status


class Ledger:
    """A new database of sample invoices."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._execute_sql(_SCHEMA)
        for id, customer, amount, days_until_due, paid in _SAMPLE_ROWS:
            row = (id, customer, amount * 100, _format_due_date(days_until_due), paid)
            self._execute_sql("INSERT INTO invoices VALUES (?, ?, ?, ?, ?)", *row)

    def search_invoices(self, status: Status | None = None, customer: str = "") -> list[Invoice]:
        """Return the invoices with `status`, if given, whose customer contains `customer`."""
        where = "WHERE status = coalesce(?, status) AND instr(lower(customer), lower(?))"
        rows = self._execute_sql(f"{_SELECT} {where}", status, customer)
        return [Invoice(**row) for row in rows]

    def get_invoice(self, id: int) -> Invoice | None:
        """Return the invoice `id`, or None if there is none."""
        # Bound as text, an `id` that is too large for SQLite matches nothing instead of raising.
        rows = self._execute_sql(f"{_SELECT} WHERE id = ?", str(id))
        return Invoice(**rows[0]) if rows else None

    def add_invoice(self, draft: InvoiceDraft) -> int:
        """Insert an unpaid invoice for `draft`, and return its id."""
        insert = "INSERT INTO invoices (customer, cents, due) VALUES (?, ?, ?) RETURNING id"
        cents = round(draft.amount * 100)
        due_date = _format_due_date(_PAYMENT_TERM_DAYS)
        (row,) = self._execute_sql(insert, draft.customer, cents, due_date)
        return int(row["id"])

    def delete_invoice(self, id: int) -> bool:
        """Delete the invoice `id`, and return whether it existed."""
        return bool(self._execute_sql("DELETE FROM invoices WHERE id = ? RETURNING id", str(id)))

    def _execute_sql(self, sql: str, *values: object) -> list[sqlite3.Row]:
        with closing(sqlite3.connect(self._path)) as connection, connection:
            connection.row_factory = sqlite3.Row
            return connection.execute(sql, values).fetchall()


def _format_due_date(days_until_due: int) -> str:
    return (date.today() + timedelta(days_until_due)).isoformat()
