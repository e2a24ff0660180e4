"""One tenant's conversations: each turn loads a session, runs to its end, and saves it."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any
from weakref import WeakValueDictionary

from agent_framework import Agent, Content
from database import Database

from guardbus import Bus
from guardbus_maf import denial, tag

Event = tuple[str, Any]


class Tenant:
    def __init__(self, name: str, bus: Bus, agent: Agent, database: Database) -> None:
        self.name, self.bus, self.database = name, bus, database
        self._agent = agent
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._running: set[asyncio.Task[None]] = set()

    def new_session(self, customer: str) -> str:
        session = self._agent.create_session()
        tag(session, tenant=self.name, customer=customer)
        self.database.save(session, customer)
        return session.session_id

    def start(self, session: str, customer: str, said: str | Content) -> AsyncIterator[Event]:
        """Start a turn, and return its events. The turn goes on even if nobody reads them."""
        events: asyncio.Queue[Event] = asyncio.Queue()
        task = asyncio.create_task(self._turn(session, customer, said, events))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

        async def read() -> AsyncIterator[Event]:
            name = ""
            while name not in ("done", "error"):
                name, data = await events.get()
                yield name, data

        return read()

    async def finish(self) -> None:
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _turn(
        self, id: str, customer: str, said: str | Content, events: asyncio.Queue[Event]
    ) -> None:
        try:
            async with self._locks.setdefault(id, asyncio.Lock()):
                if (session := self.database.load(id, customer)) is None:
                    raise LookupError("The conversation has been erased.")
                async with self._agent.run(said, session=session, stream=True) as stream:
                    async for update in stream:
                        if update.text:
                            events.put_nowait(("text", update.text))
                    response = await stream.get_final_response()
                if self.database.load(id, customer):  # unless it was erased meanwhile
                    self.database.save(session, customer)
        except Exception:
            events.put_nowait(("error", "The agent could not answer."))
            raise  # for the log
        deny, waits = denial(response), bool(response.user_input_requests)
        events.put_nowait(("done", {"session": id, "denied": deny and deny.code, "waits": waits}))
