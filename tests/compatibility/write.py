"""Writes a new set of stored files: `python -m tests.compatibility.write v3`."""

import asyncio
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import agents
from agents.testing import function_call
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks._postgres import Postgres, program
from guardbus import Bus, ToolCall
from guardbus.bench import measure
from guardbus.observers import AuditFile
from guardbus.stores import open_store
from guardbus_guards import PII
from guardbus_maf import tag

from .pauses import FRAMEWORKS
from .shop import DECADES, THREAD, Shop
from .write_desk import write_desk

PROMPT = "Refund me, ana@example.org."


def refund(amount):
    return ToolCall("refund", {"amount": amount, "to": "[EMAIL_1]"})


def save(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def back_up(database, target):
    with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(target)) as copy:
        source.backup(copy)


async def pause_on_maf(shop, folder):
    agent = shop.on_maf([refund(100), "Done.", refund(420)])
    session = agent.create_session(session_id="on-maf")
    tag(session, customer="c-1")
    await agent.run(PROMPT, session=session)
    [request] = (await agent.run("And the rest.", session=session)).user_input_requests
    save(folder / "maf.json", {"session": session.to_dict(), "request": request.to_dict()})


async def pause_on_langchain(shop, folder, scratch):
    async with AsyncSqliteSaver.from_conn_string(str(scratch / "graph")) as checkpointer:
        agent = shop.on_langchain([refund(600)], checkpointer)
        [request] = (await agent.ainvoke({"messages": [PROMPT]}, THREAD))["__interrupt__"]
    back_up(scratch / "graph", folder / "langchain.sqlite3")
    save(folder / "langchain.json", asdict(request))


async def pause_on_openai_agents(shop, folder):
    call = function_call("refund", json.dumps(refund(700).args), call_id="call_1")
    runner, agent = shop.on_openai_agents(call)
    with closing(agents.SQLiteSession("on-openai-agents")) as session:
        paused = await runner.run(agent, PROMPT, session=session)
    save(folder / "openai-agents.json", paused.to_state().to_json())


async def keep_store_in_mid_call(shop, folder, scratch):
    """As a crash would leave it: with a hold."""

    async def invoke(call):
        back_up(scratch / "store", folder / "store.sqlite3")

    async with shop.bus.run(session="crashed", tags={"customer": "c-1"}) as run:
        await run.call(ToolCall("refund", {"amount": "0.25"}), invoke)


async def dump_as_postgres(folder, scratch):
    back_up(folder / "store.sqlite3", scratch / "copy")
    with Postgres(fsync=False) as server:
        url = f"postgresql://guardbus@127.0.0.1:{server.port}/postgres"
        with closing(open_store(scratch / "copy")) as source, closing(open_store(url)) as target:
            for key in await source.keys(""):
                value = await source.update(key, lambda stored: stored)
                await target.update(key, lambda _, value=value: value, ttl=DECADES)
        command = [program("pg_dump"), "--inserts", "--no-owner", url]
        dump = subprocess.check_output(command, encoding="utf-8")
    statements = re.sub(r"(?m)^(?:--|\\|SET |SELECT |$).*\n", "", dump).replace("public.", "")
    (folder / "store.postgres.sql").write_text(statements, encoding="utf-8")


async def write(folder, scratch):
    agents.set_tracing_disabled(True)
    shop = Shop(scratch / "store", [AuditFile(folder / "audit.jsonl")])
    async with shop.bus:
        await pause_on_maf(shop, folder)
        await pause_on_langchain(shop, folder, scratch)
        await pause_on_openai_agents(shop, folder)
        await keep_store_in_mid_call(shop, folder, scratch)
    await dump_as_postgres(folder, scratch)
    (await measure(Bus([PII()]), rounds=3)).save(folder / "baseline.json")

    (desk := folder / "desk").mkdir()
    with closing(open_store(scratch / "desk")) as store:
        await write_desk(desk, store, lambda: back_up(scratch / "desk", desk / "store.sqlite3"))
    await dump_as_postgres(desk, scratch)

    (folder / "pauses").mkdir()
    for framework in FRAMEWORKS:
        await framework(folder / "pauses").pause()


if __name__ == "__main__":
    folder = Path(__file__).with_name(sys.argv[1])
    folder.mkdir()  # never over the files of a released version
    with TemporaryDirectory() as scratch:
        asyncio.run(write(folder, Path(scratch)))
