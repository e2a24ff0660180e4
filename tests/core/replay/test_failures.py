"""A guard that breaks during a replay is always reported."""

import time

import anyio
import pytest

from guardbus import Deny, Guard, GuardFailed, Input, ToolCall, guard
from guardbus.replay import replay
from guardbus_guards import Recorder

from .support import allows, chain, refund, turn, verdicts

pytestmark = pytest.mark.anyio


@guard
def broken(call: ToolCall, run):
    return call.args["order"]


@guard
async def broken_later(call: ToolCall, run):
    return call.args["order"]


class BrokenAtTheEnd(Guard):
    def on_end(self, outcome, run):
        raise KeyError


class BrokenAround(Guard):
    async def around_tool(self, call, proceed, run):
        raise KeyError


@pytest.fixture(autouse=True)
async def recording(path, anyio_backend):
    await turn(chain(Recorder(path)), refund())


async def test_a_crash_is_not_counted_as_a_block(path):
    result = await replay(chain(broken), path)
    assert verdicts(result) == [("allow", "failed", "broken", "KeyError")]
    assert (result.affected("failed"), result.affected("blocked")) == (1, 0)


@pytest.mark.parametrize(
    ("faulty", "blamed"),
    [
        (broken, "KeyError in broken, line"),
        (broken_later, "KeyError in broken_later, line"),
        (broken.using(fail_open=True), "KeyError in broken, line"),
        (broken.using(shadow=True), "KeyError in broken, line"),
        (broken_later.using(shadow=True), "KeyError in broken_later, line"),
        (broken.using(on_failure=Deny("busy")), "broken failed on 1 event: KeyError"),
        (BrokenAtTheEnd(), "KeyError in BrokenAtTheEnd.on_end, line"),
        (BrokenAround(), "KeyError in BrokenAround.around_tool, line"),
        (allows.using(needs_tags=["tenant"]), "needs the tag 'tenant'"),
    ],
)
async def test_every_crash_is_a_breach_that_names_the_users_code(path, faulty, blamed):
    for new, old in [(faulty, None), (faulty, faulty), (allows, faulty)]:
        result = await replay(chain(new), path, against=old and chain(old))
        assert blamed in result.breaches(max_changes=None)[0]
        assert "No change." not in str(result)


async def test_a_recorded_timeout_is_not_a_failure_of_the_replay(path):
    @guard
    async def slow(event: Input, run):
        await anyio.sleep_forever()

    path.unlink()
    bus = chain(Recorder(path), slow.using(timeout=0.01))
    with pytest.raises(GuardFailed):
        await turn(bus)
    assert (await replay(bus, path)).breaches() == []


@pytest.fixture
def pausing(monkeypatch):
    """Makes a guard during whose calls the process seems to stand still, `times` times in all."""
    pauses = []
    monkeypatch.setattr(
        "guardbus._engine.dispatch.perf_counter_ns", lambda: time.perf_counter_ns() + sum(pauses)
    )

    def make(times):
        @guard
        async def paused(call: ToolCall, run):
            if len(pauses) < times:
                pauses.append(6 * 10**9)

        return paused

    return make


@pytest.mark.parametrize(
    "options", [{}, {"fail_open": True}, {"shadow": True}, {"on_failure": Deny("busy")}]
)
async def test_one_pause_of_the_process_is_not_blamed_on_a_guard(path, pausing, options):
    result = await replay(chain(allows, pausing(1).using(**options)), path)
    assert (result.changes, result.breaches()) == ([], [])
    assert "paused timed out on one event, so the traffic was played a second time." in result.notes


@pytest.mark.parametrize(("times", "turns", "remote"), [(2, 1, False), (2, 2, False), (1, 1, True)])
async def test_a_timeout_counts_if_it_recurs_or_remote_guards_run(
    path, pausing, times, turns, remote
):
    for _ in range(turns - 1):
        await turn(chain(Recorder(path)), refund())
    result = await replay(chain(pausing(times)), path, remote=remote)
    assert verdicts(result) == [("allow", "failed", "paused", "timeout")] * turns
    assert "it took over 5 s" in result.breaches(max_changes=None)[0]
