"""Sorts the turns of any number of files, in a temporary database rather than in memory.

A turn is written when it ends, and files may come from several machines, so the lines are not in
the order in which the turns began.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence

from anyio.lowlevel import checkpoint

from guardbus._formats.damage import DamageLog
from guardbus._formats.files import FilePath, place
from guardbus._types.errors import ConfigError

from ._evidence import Evidence
from ._format import RECORDING, Line, NewerFormat

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE turns (run TEXT UNIQUE, start INTEGER, conversation TEXT, line TEXT);
    CREATE INDEX by_start ON turns (start);
    CREATE INDEX by_conversation ON turns (conversation);
"""
_BETWEEN_BREAKS = 200


def conversation_of(line: Line) -> str:
    return json.dumps([line.namespace, line.session] if line.session else line.run)


class Spool:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # private to this process, and deleted on closing
        self._database.executescript(_SCHEMA)
        self.damage = DamageLog()
        self.turns = 0
        self.sample = 1.0
        self.evidence = Evidence()
        self.since: float | None = None
        self.until: float | None = None

    async def read(self, files: Sequence[FilePath], progress: Callable[[int], object]) -> None:
        """A turn that is in two files, as when a copy overlaps its original, counts once."""
        for file in files:
            try:
                for number, (line, text) in enumerate(RECORDING.salvage(file, self.damage.add)):
                    self._add(line, text)
                    if not number % _BETWEEN_BREAKS:
                        progress(self.turns)
                        await checkpoint()
            except NewerFormat as error:
                raise ConfigError(f"{place(file)} {error}") from None
            except sqlite3.OperationalError as error:
                raise ConfigError(
                    f"Cannot sort the turns: {error}. Set TMPDIR to a folder with room for a copy."
                ) from None
        if not self.turns:
            problem = self.damage.first_malformed or next(self.damage.messages(), "")
            names = ", ".join(map(place, files[:3]))
            advice = "Name a file that Recorder has written to."
            raise ConfigError(f"There is no recorded turn in {names}. {advice} {problem}".strip())

    def in_order(self) -> Iterator[Line]:
        for (text,) in self._database.execute("SELECT line FROM turns ORDER BY start"):
            yield Line.model_validate(json.loads(text))

    def length_of(self, conversation: str) -> int:
        return self._count("count(*) FROM turns WHERE conversation = ?", conversation)

    def conversations(self) -> int:
        return self._count("count(DISTINCT conversation) FROM turns")

    def close(self) -> None:
        self._database.close()

    def _count(self, query: str, *values: str) -> int:
        return int(self._database.execute(f"SELECT {query}", values).fetchone()[0])

    def _add(self, line: Line, text: str) -> None:
        row = json.dumps(line.run), line.at[0], conversation_of(line), text
        added = self._database.execute("INSERT OR IGNORE INTO turns VALUES (?, ?, ?, ?)", row)
        self.turns += added.rowcount
        self.sample = min(self.sample, line.sample)
        self.evidence.add(line)
        time = line.at[1]
        self.since = time if self.since is None else min(self.since, time)
        self.until = time if self.until is None else max(self.until, time)
