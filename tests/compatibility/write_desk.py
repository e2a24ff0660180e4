"""Writes `desk/`: a value in each of the formats that 0.2.0 added to the store."""

import json

import anyio
from agent_framework import AgentSession, Content

from guardbus import Input, ToolCall
from guardbus.observers import AuditFile
from guardbus.testing import converse
from guardbus_guards.spend import carry_over
from guardbus_maf import tag

from .desk import CAP, PROVENANCE, RENAMED_CAP, UPLOADS, WEB, Desk, be_brief
from .shop import DECADES


def refund(amount):
    return ToolCall("refund", {"amount": amount})


async def fill_queue(desk):
    """One request that waits, one approved with an edit, and one rejected with a note."""
    sessions = [AgentSession(session_id=name) for name in ("waiting", "edited", "rejected")]
    for session in sessions:
        tag(session, tenant="acme", customer=session.session_id)
        await desk.on_maf(desk.queue, [refund(840)]).run("Refund me.", session=session)
    _, edited, rejected = await desk.queue.approvals.pending()
    await desk.queue.approvals.decide(edited.id, True, by="desk-4", args={"amount": 600})
    await desk.queue.approvals.decide(rejected.id, False, note="Ask for a receipt.")
    ids = {"edited": edited.id, "rejected": rejected.id}
    return ids, sessions


async def fill_ledgers(desk):
    """A limit that an operator set, in a ledger that was then carried over."""
    old, new = (cap.account(desk.bus(cap), ("acme", "carried")) for cap in (CAP, RENAMED_CAP))
    tags = {"tenant": "acme", "customer": "carried"}
    await converse(desk.queue, "Refund me.", [refund(100), "Done."], tools=desk.tools, tags=tags)
    await old.set_limit(150)
    await carry_over(desk.queue.store, old.ledger, new.ledger)


async def fill_sessions(desk):
    async with desk.vault.run(session="vault") as run:
        for first in range(0, 300, 50):  # enough for several pages
            await run.check(Input(" ".join(f"u{first + n}@example.org" for n in range(1, 51))))
    read_inbox = [ToolCall("inbox"), "Read."]
    prompt = "Write to ana@example.org. " + "Thanks. " * 100  # long enough to be archived
    await converse(desk.bus(PROVENANCE), prompt, read_inbox, tools=desk.tools, session="tainted")
    await converse(desk.labels, "Read.", read_inbox, tools=desk.tools, session="labelled")
    await converse(desk.bus(WEB), "Hi.", ["Hello."], session="named")
    await converse(desk.bus(WEB, UPLOADS), "Hi.", ["Hello."], session="named")
    first = await converse(desk.summaries, "Hi.", ["Hello."], session="summary")
    await converse(desk.summaries, "Bye.", ["Bye."], session="summary", history=first.history)


async def think(desk):
    """Signed reasoning that answers a request which a guard has changed."""
    session = AgentSession(session_id="reasoning")
    thought = Content.from_text_reasoning(text="Let me see.", protected_data="signature-1")
    await desk.on_maf(desk.bus(be_brief), [[thought, "Hello."]]).run("Hi.", session=session)
    return session


async def during_many_calls(desk, action, count=100):
    """As a crash would leave the account: with so many holds that some are on a page."""
    started = anyio.Semaphore(0)

    async def invoke(call):
        started.release()
        await anyio.sleep_forever()

    async def call():
        async with desk.queue.run(tags={"tenant": "acme", "customer": "busy"}) as run:
            await run.call(refund(1), invoke)

    async with anyio.create_task_group() as tasks:
        for _ in range(count):
            tasks.start_soon(call)
            await started.acquire()
        await action()
        tasks.cancel_scope.cancel()


async def write_desk(folder, store, keep_store):
    desk = Desk(store, [AuditFile(folder / "audit.jsonl", tags=["customer"])])
    await fill_ledgers(desk)
    requests, sessions = await fill_queue(desk)
    desk = Desk(store)
    await fill_sessions(desk)
    sessions = {each.session_id: each.to_dict() for each in [*sessions, await think(desk)]}
    saved = {"requests": requests, "sessions": sessions}
    (folder / "maf.json").write_text(json.dumps(saved, indent=1) + "\n", encoding="utf-8")

    async def keep_for_decades():
        for key in await store.keys(""):
            await store.update(key, lambda value: value, ttl=DECADES)
        keep_store()

    await during_many_calls(desk, keep_for_decades)
