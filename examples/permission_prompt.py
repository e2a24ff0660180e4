"""Ask the user before each tool runs, and remember "always" for the session."""

import asyncio
from dataclasses import dataclass

from agent_framework import Agent

from guardbus import Bus, Deny, Listener, Question, Run, ToolCall, guard
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient


@dataclass(frozen=True)
class Trusted:
    tools: frozenset[str] = frozenset()


@dataclass(frozen=True)
class MayRun:
    """The question. Answer it with "once", "always" or "no"."""

    call: ToolCall


@guard
async def permission(call: ToolCall, run: Run) -> Deny | None:
    if call.name in (await run.session.get(Trusted)).tools:
        return None
    answer = await run.ask(MayRun(call), timeout=60, default="no")
    if answer == "always":
        await run.session.update(Trusted, lambda trusted: Trusted(trusted.tools | {call.name}))
    elif answer != "once":
        return Deny("not_permitted", "The user did not allow this.")
    return None


async def user_interface(notices: Listener) -> None:
    async for notice in notices:
        if isinstance(notice, Question) and isinstance(notice.value, MayRun):
            print(f"Allow {notice.value.call.name}? always")
            notice.answer("always")


def read_file(path: str) -> str:
    return f"The text of {path}."


async def main() -> None:
    bus = Bus([permission], store=":memory:")
    reads = [ToolCall("read_file", {"path": path}) for path in ("a.txt", "b.txt")]
    client = ScriptedClient([*reads, "I have read both."])
    agent = Agent(client=client, tools=[read_file], middleware=[middleware(bus)])
    session = agent.create_session()
    async with asyncio.TaskGroup() as tasks:
        with bus.listen(session=session.session_id) as notices:
            tasks.create_task(user_interface(notices))
            print(await agent.run("Read a.txt and b.txt.", session=session))


if __name__ == "__main__":
    asyncio.run(main())
