"""The application's own data for one tenant: saved sessions, and the refunds that were paid."""

import json
import sqlite3
from pathlib import Path

from agent_framework import AgentSession


class Database:
    def __init__(self, path: Path) -> None:
        self._sql = sqlite3.connect(path, isolation_level=None)
        self._sql.execute("create table if not exists sessions (id primary key, customer, saved)")
        self._sql.execute("create table if not exists refunds (order_id, amount)")

    def save(self, session: AgentSession, customer: str) -> None:
        row = session.session_id, customer, json.dumps(session.to_dict())
        self._sql.execute("replace into sessions values (?, ?, ?)", row)

    def load(self, id: str | None, customer: str) -> AgentSession | None:
        query = "select saved from sessions where id = ? and customer = ?"
        row = self._sql.execute(query, (id, customer)).fetchone()
        return AgentSession.from_dict(json.loads(row[0])) if row else None

    def forget(self, customer: str) -> None:
        self._sql.execute("delete from sessions where customer = ?", (customer,))

    def pay(self, order: int, amount: float) -> None:
        self._sql.execute("insert into refunds values (?, ?)", (order, amount))

    def close(self) -> None:
        self._sql.close()
