"""The yardstick for `benchmarks.ledger`: a ledger written by hand in SQL, on the plain driver."""

import sqlite3
import time
from typing import Any

DAY = 86400
_SCHEMA = (
    "CREATE TABLE spent (who text, day bigint, cents bigint, PRIMARY KEY (who, day))",
    "CREATE TABLE holds (who text, id text, cents bigint, made bigint, PRIMARY KEY (who, id))",
)


def connect(where: str) -> Any:
    """A connection with the same durability as the store's."""
    if "://" in where:
        import psycopg

        return psycopg.connect(where, autocommit=True)
    connection = sqlite3.connect(where, isolation_level=None)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


class SqlLedger:
    """A 30-day cap in whole cents. It is synchronous, and checks and sweeps nothing."""

    def __init__(self, where: str) -> None:
        self._postgres = "://" in where
        self._connection = connect(where)
        for table in _SCHEMA:
            self._connection.execute(table if self._postgres else f"{table} WITHOUT ROWID")
        mark = "%s" if self._postgres else "?"
        self._begin = "BEGIN" if self._postgres else "BEGIN IMMEDIATE"
        self._total = f"""
            SELECT (SELECT coalesce(sum(cents), 0) FROM spent WHERE who = {mark} AND day >= {mark})
                 + (SELECT coalesce(sum(cents), 0) FROM holds WHERE who = {mark})
        """
        self._hold = f"INSERT INTO holds VALUES ({mark}, {mark}, {mark}, {mark})"
        self._release = f"DELETE FROM holds WHERE who = {mark} AND id = {mark}"
        self._charge = f"""
            INSERT INTO spent VALUES ({mark}, {mark}, {mark})
            ON CONFLICT (who, day) DO UPDATE SET cents = spent.cents + excluded.cents
        """

    def reserve(self, who: str, hold: str, cents: int, limit: int) -> bool:
        execute, now = self._connection.execute, int(time.time())
        execute(self._begin)
        if self._postgres:
            execute("SELECT pg_advisory_xact_lock(hashtext(%s))", (who,))
        [(total,)] = execute(self._total, (who, now // DAY - 30, who))
        if granted := total + cents <= limit:
            execute(self._hold, (who, hold, cents, now))
        execute("COMMIT")
        return granted

    def settle(self, who: str, hold: str, cents: int) -> None:
        execute = self._connection.execute
        execute(self._begin)
        if execute(self._release, (who, hold)).rowcount:
            execute(self._charge, (who, int(time.time()) // DAY, cents))
        execute("COMMIT")

    def close(self) -> None:
        self._connection.close()
