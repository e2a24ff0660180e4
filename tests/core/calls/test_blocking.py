"""Plain functions behind the bus, and the bridge that serves them."""

import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from contextvars import ContextVar

import anyio
import pytest

from guardbus import Bus, ConfigError, Denied
from guardbus.adapter import in_thread, run_blocking
from guardbus_contract.support import SECRET, allows, blocks_secret, hooked, redacts_secret
from guardbus_guards import Timeout


def test_a_plain_function_is_guarded_in_its_callers_thread():
    bus = Bus([hooked(before_tool=blocks_secret, after_tool=redacts_secret)])
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table notes (text)")

        @bus.tool
        def note(text):
            database.execute("insert into notes values (?)", [text])
            return f"{text} {SECRET}"

        assert note("hello") == "hello [X]"
        with pytest.raises(Denied):
            note(SECRET)
        assert database.execute("select text from notes").fetchall() == [("hello",)]


def test_a_timeout_gives_up_on_a_plain_function():
    released = threading.Event()

    @Bus([Timeout(tool=0.01)]).tool
    def hangs():
        return "paid" if released.wait(30) else "late"

    try:
        assert hangs()["error"]["code"] == "outcome_unknown"
    finally:
        released.set()


@pytest.mark.anyio
async def test_a_plain_function_joins_the_run_round_it():
    seen = []

    async def notes(event, run):
        await anyio.sleep(0)
        seen.append(run.session_id)

    bus = Bus([hooked(before_tool=notes)])

    @bus.tool
    async def first():
        return 1

    @bus.tool
    def second():
        return 2

    async with bus.run(session="s"):
        assert [await first(), second(), await anyio.to_thread.run_sync(second)] == [1, 2, 2]
    assert seen == ["s"] * 3


def test_work_sees_the_callers_context_and_raises_to_the_caller():
    user = ContextVar("user")
    user.set("mira")

    async def work(function):
        return await in_thread(function)()

    assert run_blocking(work(user.get)) == "mira"
    with pytest.raises(SystemExit):
        run_blocking(work(sys.exit))
    assert run_blocking(work(lambda: run_blocking(work(user.get)))) == "mira"


def test_a_guard_cannot_block_the_loop_that_it_runs_on():
    @Bus([hooked(before_tool=allows)]).tool
    def inner():
        return 1

    @Bus([hooked(before_tool=lambda call, run: inner())]).tool
    def outer():
        return 2

    with pytest.raises(ConfigError, match="blocking call"):
        outer()


def test_a_program_that_used_the_bridge_exits_quietly():
    program = "import anyio, guardbus.adapter as kit; kit.run_blocking(anyio.sleep(0))"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")
