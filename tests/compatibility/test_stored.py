"""What each format version wrote still opens, whole."""

import json
import shutil
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import agents
import psycopg
import pytest
from agent_framework import AgentSession, Content
from agents.testing import assistant_message
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

import guardbus_langchain
import guardbus_maf
import guardbus_openai_agents
from guardbus.bench import Result
from guardbus.observers import read_audit
from tests.core.stores.fixtures import postgres  # noqa: F401

from .shop import THREAD, Shop, Turns

pytestmark = pytest.mark.anyio

VERSIONS = sorted(Path(__file__).parent.glob("v[0-9]*"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def files(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "files")


@pytest.fixture(params=["sqlite", "postgres"])
async def shop(request, files):
    store = files / "store.sqlite3"
    if request.param == "postgres":
        store = request.getfixturevalue("postgres").new_store()
        with psycopg.connect(store, autocommit=True) as connection:
            connection.execute((files / "store.postgres.sql").read_bytes())
    shop = Shop(store)
    async with shop.bus:
        yield shop


def load(path):
    return json.loads(path.read_bytes())


def test_there_are_files_of_the_first_version():
    assert VERSIONS[0].name == "v1"


async def test_the_ledger_has_its_charge_and_its_orphaned_hold(shop):
    balance = await shop.cap.account(shop.bus, "c-1").balance()
    assert (balance.used, balance.held) == (100, Decimal("0.25"))
    assert [hold.amount for hold in balance.holds] == [Decimal("0.25")]


async def test_session_state_loads(shop):
    async with shop.bus.run(session="on-maf", tags={"customer": "c-1"}) as run:
        assert await run.session.get(Turns) == Turns(2)


async def test_a_paused_maf_session_resumes_once(shop, files):
    for _ in range(2):
        saved = load(files / "maf.json")
        yes = guardbus_maf.answer(Content.from_dict(saved["request"]), True)
        await shop.on_maf(["Done."]).run(yes, session=AgentSession.from_dict(saved["session"]))
        assert shop.paid == [(420, "ana@example.org")]
    assert (await shop.cap.account(shop.bus, "c-1").balance()).used == 520


async def test_a_paused_graph_resumes(shop, files):
    yes = guardbus_langchain.answer(load(files / "langchain.json"), True)
    async with AsyncSqliteSaver.from_conn_string(str(files / "langchain.sqlite3")) as saver:
        await shop.on_langchain(["Done.", "Done."], saver).ainvoke(Command(resume=yes), THREAD)
    assert shop.paid == [(600, "ana@example.org")]


async def test_a_paused_openai_agents_run_resumes(shop, files):
    runner, agent = shop.on_openai_agents(assistant_message("Done."))
    state = await runner.load_state(agent, (files / "openai-agents.json").read_text("utf-8"))
    [interruption] = state.get_interruptions()
    guardbus_openai_agents.answer(state, interruption, True)
    with closing(agents.SQLiteSession("on-openai-agents")) as session:
        await runner.run(agent, state, session=session)
    assert shop.paid == [(700, "ana@example.org")]


def test_the_audit_file_reads_whole(files):
    records = list(read_audit(files / "audit.jsonl"))
    assert len(records) == (files / "audit.jsonl").read_bytes().count(b"\n")
    asks = [record.session_id for record in records if record.hook == "approval"]
    assert asks == ["on-maf", "on-langchain", "on-openai-agents"]
    [redaction, *_] = next(record for record in records if record.hook == "on_input").hops
    assert (redaction.name, redaction.verdict) == ("PII", "rewrite")


def test_a_benchmark_baseline_loads(files):
    baseline = Result.load(files / "baseline.json")
    assert "PII" in baseline.table(baseline)
