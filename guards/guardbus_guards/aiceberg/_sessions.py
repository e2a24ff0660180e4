"""Aiceberg's session ids. It closes a session after 24 idle hours and then refuses its id."""

from __future__ import annotations

import threading
from collections import OrderedDict
from dataclasses import dataclass
from time import gmtime, strftime, time

MAX_IDLE = 23 * 3600
CAPACITY = 10_000


@dataclass(slots=True)
class Session:
    id: str
    last_input: float
    started: bool = False

    def note_input(self) -> None:
        self.last_input = time()


class Sessions:
    """Uses a conversation's id as its session id, until that session may have closed.

    Only the latest conversations are remembered. Forgetting one costs at most a refused request.
    """

    def __init__(self) -> None:
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        self._lock = threading.Lock()  # one guard may serve event loops in several threads

    def current(self, conversation: str) -> Session:
        with self._lock:
            session = self._sessions.setdefault(conversation, Session(conversation, time()))
            self._sessions.move_to_end(conversation)
            if len(self._sessions) > CAPACITY:
                self._sessions.popitem(last=False)
        if time() - session.last_input > MAX_IDLE:
            return self.replace(conversation)
        return session

    def replace(self, conversation: str) -> Session:
        # An id that holds today's date cannot have been idle for a day, and processes agree on it.
        now = time()
        session = Session(f"{conversation}.{strftime('%Y%m%d', gmtime(now))}", now)
        with self._lock:
            known = self._sessions.get(conversation)
            if known is not None and known.id == session.id:
                return known
            self._sessions[conversation] = session
        return session
