from contextlib import suppress

from guardbus import Denied, GuardFailed, Hop, Record
from guardbus.observers import AuditFile, read_audit

HOSTILE = "rm\x1b[2J\nforged line\u202e"


async def check(bus, *events, session=None):
    for event in events:
        with suppress(Denied, GuardFailed):
            async with bus.run(session=session) as run:
                await run.check(event)


def record(**changes):
    plain = Record(
        hook="on_input",
        verdict="allow",
        code=None,
        guard=None,
        hops=(Hop("Desk", "allow", 1500),),
        tool=None,
        call_id=None,
        run_id="r1",
        parent_id=None,
        session_id=None,
        time=1_800_000_000.25,
    )
    return plain._replace(**changes)


def run_ids(path):
    return [each.run_id for each in read_audit(path)]


def write(path, *ids):
    audit = AuditFile(path)
    for run_id in ids:
        audit(record(run_id=run_id))
