"""What 0.2.0 added to the store still opens, and still has its effect."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from agent_framework import AgentSession

from guardbus import Message, ToolCall
from guardbus.observers import read_audit
from guardbus.stores import open_store
from guardbus.testing import converse
from guardbus_guards.spend import accounts
from guardbus_maf import answer
from tests.core.stores.fixtures import postgres  # noqa: F401

from . import sets_with
from .desk import CAP, PROVENANCE, RENAMED_CAP, UPLOADS, WEB, Desk, Inputs, be_brief

pytestmark = pytest.mark.anyio

HERE = Path(__file__).parent


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=sets_with("desk"))
def files(request, tmp_path):
    return shutil.copytree(HERE / request.param / "desk", tmp_path / "files")


@pytest.fixture
def saved(files):
    return json.loads((files / "maf.json").read_bytes())


@pytest.fixture(params=["sqlite", "postgres"])
def desk(request, files):
    place = files / "store.sqlite3"
    if request.param == "postgres":
        place = request.getfixturevalue("postgres").new_store()
        with psycopg.connect(place, autocommit=True) as connection:
            connection.execute((files / "store.postgres.sql").read_bytes())
    with closing(open_store(place)) as store:
        yield Desk(store)


async def resume(desk, saved, decided):
    agent = desk.on_maf(desk.queue, ["Done."])
    session = AgentSession.from_dict(saved["sessions"][decided.session_id])
    await agent.run(answer(decided), session=session)
    return agent.client.requests[-1]


async def call(desk, bus, tool, args, **options):
    await converse(bus, "Go on.", [ToolCall(tool, args), "Done."], tools=desk.tools, **options)


async def test_a_waiting_request_is_listed_and_can_be_approved(desk, saved):
    approvals = desk.queue.approvals
    [request] = await approvals.pending()
    assert await approvals.pending(tags={"customer": "waiting"}) == [request]
    assert await approvals.pending(session="waiting") == [request]
    await resume(desk, saved, await approvals.decide(request.id, True))
    assert desk.ran == [840]


async def test_an_approved_edit_runs_once(desk, saved):
    decided = await desk.queue.approvals.get(saved["requests"]["edited"])
    assert decided.decision.by == "desk-4"
    for _ in range(2):
        await resume(desk, saved, decided)
        assert desk.ran == [600]


async def test_the_model_reads_the_note_of_a_rejection(desk, saved):
    sent = await resume(desk, saved, await desk.queue.approvals.get(saved["requests"]["rejected"]))
    assert (desk.ran, "Ask for a receipt." in sent[-1].contents[0].result) == ([], True)


async def test_a_session_and_its_request_are_erased_by_their_tag(desk):
    gone = await desk.queue.forget(tags={"customer": "waiting"})
    assert (gone.sessions, gone.requests) == (("waiting",), 1)
    assert await desk.queue.approvals.pending() == []


@pytest.mark.parametrize(("namespace", "found"), [("acme", True), ("globex", False), (None, False)])
async def test_only_its_own_namespace_sees_what_was_stored(desk, namespace, found):
    bus = desk.bus(CAP, namespace=namespace)
    assert [bool(await accounts(bus.store)), bool(await bus.approvals.pending())] == [found] * 2


async def test_a_carried_account_keeps_its_charge_and_its_own_limit(desk):
    tags = {"tenant": "acme", "customer": "carried"}
    for amount in (51, 50):
        await call(desk, desk.bus(RENAMED_CAP), "refund", {"amount": amount}, tags=tags)
    assert desk.ran == [50]


async def test_holds_on_a_page_count_and_can_be_released(desk):
    assert await desk.queue.store.keys("spend-holds/")
    account = CAP.account(desk.queue, ("acme", "busy"))
    balance = await account.balance()
    assert (balance.held, len(balance.holds)) == (100, 100)
    for hold in balance.holds:
        await account.release(hold.id)
    assert (await account.balance()).remaining == 1000


async def test_every_page_of_a_vault_reveals_its_values(desk):
    assert await desk.vault.store.keys("pii/values/vault/")
    for number in (1, 300):
        await call(desk, desk.vault, "mail", {"to": f"[EMAIL_{number}]"}, session="vault")
    assert desk.ran == ["u1@example.org", "u300@example.org"]


async def test_a_tainted_session_sends_mail_only_where_its_user_said(desk):
    for to in ("eve@example.org", "ana@example.org"):
        await call(desk, desk.bus(PROVENANCE), "mail", {"to": to}, session="tainted")
    assert desk.ran == ["ana@example.org"]


async def test_an_interceptor_gets_the_labels_of_its_session(desk):
    for session in ("labelled", "new"):
        await call(desk, desk.labels, "mail", {"to": session}, session=session)
    assert desk.ran == ["new"]


async def test_named_guards_of_one_class_find_their_own_state(desk):
    bus = desk.bus(UPLOADS, WEB)
    states = [await bus.session_of(each, "named").get(Inputs) for each in (WEB, UPLOADS)]
    assert states == [Inputs(2), Inputs(1)]


async def test_a_summary_is_not_made_again(desk):
    history = [Message("user", "Hi."), Message("assistant", "Hello.")]
    seen = await converse(desk.summaries, "Bye.", ["Bye."], session="summary", history=history)
    assert seen.requests[0].messages[0].text.endswith("They said hello.")
    assert desk.summarized == []


@pytest.mark.parametrize(("namespace", "sent"), [("acme", ["signature-1"]), ("empty", [])])
async def test_signed_reasoning_is_sent_again_only_if_its_digest_is_found(
    desk, saved, namespace, sent
):
    agent = desk.on_maf(desk.bus(be_brief, namespace=namespace), ["Bye."])
    await agent.run("Bye.", session=AgentSession.from_dict(saved["sessions"]["reasoning"]))
    contents = [content for message in agent.client.requests[0] for content in message.contents]
    assert [content.protected_data for content in contents if content.protected_data] == sent


def test_the_audit_file_gives_its_tags_namespace_and_amounts(files):
    records = list(read_audit(files / "audit.jsonl"))
    assert len(records) == (files / "audit.jsonl").read_bytes().count(b"\n")
    [settled] = [record for record in records if record.hook == "settle" and record.tool]
    assert (settled.namespace, settled.tags) == ("acme", {"customer": "carried"})
    assert settled.hops[0].details["charged"] == "100"
