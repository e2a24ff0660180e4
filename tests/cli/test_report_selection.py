"""The report's filters, and its tables of approvals and spending."""

import gzip
from contextlib import suppress
from pathlib import Path

import anyio
import pytest

from guardbus import Approval, Ask, Bus, ConfigError, Hop, ToolCall
from guardbus.adapter import Paused, Turn
from guardbus.observers import AuditFile, read_audit
from guardbus_contract.support import hooked
from guardbus_guards import SpendCap, ToolAmount, ToolCalls
from tests.core.observers.support import record

from . import application
from .test_report import Page, section, write

command = application.command

NOON = 1_798_200_000  # 2026-12-25 12:00 UTC


async def pay(call):
    return "paid"


def refunds(*answers, approver="pause"):
    """One session each, all with the same call id. None leaves a request unanswered."""

    async def serve():
        asks = hooked("large", before_tool=lambda call, run: Ask("large"))
        bus = Bus([asks], store=":memory:", approver=approver, observers=[AuditFile("audit.jsonl")])
        call = ToolCall("refund", {"amount": 400}, "call_1")
        for answer in answers:
            with suppress(Paused):
                try:
                    await Turn(bus, session="s", can_pause=True).tool(call, pay)
                except Paused as paused:
                    if answer is not None:
                        resumed = paused.request.id, answer
                        await Turn(bus, session="s").tool(call, pay, resumed=resumed)

    anyio.run(serve)


def test_each_request_counts_once_with_what_became_of_it(command):
    yes = Approval(True, by="desk-4")
    refunds(yes, yes, Approval(True, args={"amount": 250}), Approval(False), None)
    out = command("report", "audit.jsonl", "--html", "report.html").out
    assert section(out, "Asked for approval: 5") == [
        ["large", "before_tool", "ask", "large", "refund", "5"]
    ]
    assert [" ".join(row) for row in section(out, "Approvals: 5")] == [
        "refund approved desk-4 2",
        "refund approved with an edit 1",
        "refund rejected 1",
        "refund waiting 1",
    ]
    assert "approved with an edit" in Page().text


def test_a_withdrawal_counts_once_though_its_run_resumes(command):
    about = {"hook": "approval", "tool": "refund", "session_id": "s", "call_id": "1"}
    withdrawn = record(verdict="deny", code="approval_withdrawn", **about)
    write(record(verdict="ask", **about), withdrawn, withdrawn)
    out = command("report", "audit.jsonl").out
    assert section(out, "Approvals: 1") == [["refund", "withdrawn", "1"]]


def test_an_inline_edit_counts_once(command):
    refunds(None, None, approver=lambda request: Approval(True, args={"amount": 250}))
    out = command("report", "audit.jsonl").out
    assert "Asked for approval: 2" in out
    assert "Approvals: 2" in out


@pytest.fixture
def tenants(command):
    audit = AuditFile("audit.jsonl", tags=["tenant", "tier"])
    for number, tenant in enumerate(["acme", "acme", "a=b"]):
        tags = {"tenant": tenant, "tier": str(number), "customer": "c-17"}
        when = NOON + number * 86_400
        about = {"session_id": f"s{number}", "run_id": f"r{number}", "namespace": tenant}
        audit(record(tags=tags, time=when, **about))


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ("--tag tenant=acme", "2 records"),
        ("--tag tenant=a=b", "1 record "),
        ("--tag tenant=acme --tag tier=1", "1 record "),
        ("--session s2", "1 record "),
        ("--namespace acme", "2 records"),
        ("--since 2026-12-26", "2 records"),
        ("--until 2026-12-26T12:00", "1 record "),
        ("--since 2026-12-26T13:00+01:00 --until 2026-12-27", "1 record "),
        ("--tag customer=c-17", "The filters left out 3 records. No record has the tag customer."),
    ],
)
def test_the_filters(command, tenants, options, count):
    done = command("report", "audit.jsonl", "--html", "report.html", *options.split())
    assert (done.status, done.out[: len(count)]) == (0, count)
    assert count in Page().text


@pytest.mark.parametrize(
    "options", ["--since yesterday", "--tag acme", "--since 2026-12-26 --until 2026-12-26"]
)
def test_a_wrong_filter_is_refused(command, tenants, options):
    assert command("report", "audit.jsonl", *options.split()).status == 2


def test_only_the_named_tags_are_written(tenants):
    assert "c-17" not in Path("audit.jsonl").read_text()
    assert next(read_audit("audit.jsonl")).tags == {"tenant": "acme", "tier": "0"}
    with pytest.raises(ConfigError, match="list of tag names"):
        AuditFile("audit.jsonl", tags="tenant")


def test_a_record_has_the_runs_tags_and_the_namespace():
    records = []
    guard = hooked(on_start=lambda run: None)
    bus = Bus([guard], store=":memory:", namespace="acme", observers=[records.append])

    async def serve():
        async with bus.run(tags={"customer": 17}):
            pass

    anyio.run(serve)
    assert (records[0].tags, records[0].namespace) == ({"customer": "17"}, "acme")


def test_spending_is_what_each_cap_charged(command):
    money = SpendCap("500", meter=ToolAmount("refund", "amount"))
    guards = [money, SpendCap(9, meter=ToolCalls())]
    bus = Bus(guards, store=":memory:", observers=[AuditFile("audit.jsonl")])

    async def serve():
        for amount in (420, 420, 19.99):
            await Turn(bus).tool(ToolCall("refund", {"amount": amount}), pay)

    anyio.run(serve)
    assert [" ".join(row) for row in section(command("report", "audit.jsonl").out, "Spending")] == [
        "SpendCap refund 2 439.99",
        "SpendCap #2 refund 2 2",
    ]


def test_an_amount_that_is_no_number_is_not_added_up(command):
    amounts = ["0.10", "0.20", "NaN", "1e999999", "lots", None]
    hops = [(Hop("Cap", "allow", 1, None, {"charged": each}),) for each in amounts]
    write(*(record(hook="settle", hops=each) for each in hops))
    out = command("report", "audit.jsonl").out
    assert section(out, "Spending") == [["Cap", "model", "calls", "2", "0.30"]]


def test_an_endless_line_costs_only_itself(command):
    write(record())
    line = Path("audit.jsonl").read_bytes()
    Path("long.gz").write_bytes(gzip.compress(line + b"x" * 9_000_000 + b"\n" + line, 1))
    done = command("report", "long.gz")
    assert (done.status, done.out[:9]) == (1, "2 records")
    assert "line 2: it is longer than 4,000,000 characters" in done.err
