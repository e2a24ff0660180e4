import json
import sqlite3
import tempfile
import time
from contextlib import closing

import anyio
import pytest

from guardbus import (
    Ask,
    Bus,
    ConfigError,
    Deny,
    Guard,
    Input,
    ModelCall,
    Output,
    PassThrough,
    ToolCall,
    ToolResult,
    guard,
)
from guardbus._types.hooks import PARAMETERS
from guardbus.bench import Result, measure
from guardbus.stores import open_store
from guardbus_guards import PII, ModelCalls, ModelCost, SpendCap, ToolAmount

pytestmark = pytest.mark.anyio


@guard
def idle(event: Input, run):
    return None


def spy(seen, kind=Input):
    def note(event, run):
        seen.append((event, run))

    note.__annotations__["event"] = kind
    return guard(note)


def calls(result):
    return {(each.guard, each.hook): each.calls for each in result.hooks}


def verdicts(result):
    return {(each.guard, each.verdict, each.code) for each in result.remarks}


@pytest.fixture
def traffic(tmp_path):
    def write(*turns):
        path = tmp_path / "traffic.jsonl"
        path.write_text("".join(json.dumps(turn) + "\n" for turn in turns))
        return path

    return write


async def test_the_built_in_traffic_reaches_every_hook():
    async def around(self, call, proceed, run):
        return await proceed(call)

    hooks = dict.fromkeys(PARAMETERS, lambda self, *arguments: None)
    hooks |= {"around_model": around, "around_tool": around, "gate": lambda *_: PassThrough()}
    result = await measure(Bus([type("All", (Guard,), hooks)()]), rounds=1)
    timed = set(PARAMETERS) - {"on_record"}  # which, like an observer, has no hop
    assert {hook for (_, hook), count in calls(result).items() if count} == timed
    assert result.remarks == ()


async def test_time_is_charged_to_the_guard_that_spent_it_and_the_parts_fit_the_whole(traffic):
    @guard
    def slow(event: Output, run):
        time.sleep(0.002)

    result = await measure(Bus([idle, slow]), traffic=traffic({"input": "Hi"}), rounds=4)
    assert calls(result) == {("idle", "on_input"): 4, ("slow", "on_output"): 4}
    assert result.hooks[1].p50 >= 0.002
    assert 0.002 <= sum(each.per_turn for each in result.hooks) <= result.turn.per_turn


async def test_the_real_store_observers_approver_and_listeners_are_left_alone(
    tmp_path, monkeypatch
):
    @guard
    def asks(call: ToolCall, run):
        run.emit("asking")
        return Ask("sure")

    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    touched = []
    cap = SpendCap(100, meter=ModelCalls())
    real = tmp_path / "real.db"
    async with Bus(
        [asks, cap], store=real, observers=[touched.append], approver=touched.append
    ) as bus:
        with bus.listen() as notices:
            result = await measure(bus, rounds=1)
        assert (touched, [each async for each in notices]) == ([], [])
    with closing(sqlite3.connect(real)) as database:
        assert database.execute("SELECT count(*) FROM entries").fetchone() == (0,)
    assert calls(result)["SpendCap", "settle"] > 0
    assert result.store == "a scratch SQLite file"
    assert list(scratch.iterdir()) == []


async def test_the_real_cap_counts_as_before_after_a_bench():
    async def reply(call):
        return "Hello."

    bus = Bus([SpendCap(1, meter=ModelCalls())], store=":memory:")
    await measure(bus, rounds=1)
    async with bus.run() as run:
        assert (await run.call(ModelCall(), reply)).text == "Hello."


async def test_a_store_that_cannot_be_copied_is_replaced_and_the_output_says_so():
    class Unreachable:
        update = keys = staticmethod(pytest.fail)

    result = await measure(Bus([SpendCap(9, meter=ModelCalls())], store=Unreachable()), rounds=1)
    assert "SQLite file in place of Unreachable" in str(result)


async def test_a_given_store_is_left_as_it_was_found_even_if_it_is_the_real_one():
    async def reply(call):
        return "Hello."

    store = open_store(":memory:")
    bus = Bus([SpendCap(9, meter=ModelCalls())], store=store)
    async with bus.run() as run:
        await run.call(ModelCall(), reply)
    before = {key: await store.update(key, lambda value: value) for key in await store.keys("")}
    await measure(bus, rounds=1, store=store)
    after = {key: await store.update(key, lambda value: value) for key in await store.keys("")}
    assert after == before != {}


async def test_repeating_the_traffic_does_not_use_up_a_cap():
    bus = Bus([SpendCap(5, meter=ModelCalls())], store=":memory:")
    assert (await measure(bus, rounds=3)).remarks == ()


class Remote(Guard):
    remote = True

    def __init__(self):
        self.sent = []

    def on_input(self, event, run):
        self.sent.append(event.text)


async def test_a_remote_guard_is_called_only_when_asked_and_is_named_otherwise():
    bus = Bus([idle, service := Remote()])
    result = await measure(bus, rounds=1)
    assert service.sent == []
    assert "left out  Remote" in str(result)

    result = await measure(bus, remote=True)
    assert (result.left_out, result.rounds) == ((), 1)
    assert len(service.sent) == 2 * result.turn.calls  # the warm-up, and one round


async def test_a_chain_of_remote_guards_alone_says_how_to_time_it():
    with pytest.raises(ConfigError, match="--remote"):
        await measure(Bus([Remote()]))


@pytest.mark.parametrize("argument", ["amount", "sum", "order.lines.0.total"])
async def test_a_cap_gets_its_tag_its_session_and_its_tool_with_an_amount(argument):
    bus = Bus(
        [
            PII(),
            SpendCap("500", meter=ToolAmount("issue_refund", argument), per="customer"),
            SpendCap(50, meter=ModelCalls(), per="session"),
        ],
        store=":memory:",
    )
    result = await measure(bus, rounds=1)
    assert verdicts(result) == {("PII", "rewrite", "pii")}
    assert result.made_up == ("tag customer='bench'", f"argument issue_refund.{argument}=1")
    assert calls(result)["SpendCap #2", "reserve"] > calls(result)["SpendCap", "reserve"] > 0


async def test_the_model_is_one_that_the_chain_has_a_price_for():
    meter = ModelCost(prices={"acme-large": {"input": 2, "output": 8}})
    seen = []
    bus = Bus([spy(seen, ModelCall), SpendCap(5, meter=meter)], store=":memory:")
    assert (await measure(bus, rounds=1)).remarks == ()
    assert {call.model for call, _ in seen} == {"acme-large"}


async def test_a_guard_of_ones_own_gets_what_it_needs_but_no_tag_that_waives_it():
    @guard
    def policy(call: ToolCall, run):
        if run.tags.get("staff"):
            return None
        assert run.tags["region"]
        assert call.args["iban"].isalnum()
        return Deny("too_much") if call.args["sum"] > 100 else None

    @guard
    def picky(event: Input, run):
        return None if run.tags.get("tester") or event.text else Deny("empty")

    cap = SpendCap(50, meter=ModelCalls(), per="customer")
    bus = Bus([picky, policy.using(tools=["wire"]), cap], store=":memory:")
    result = await measure(bus, rounds=1)
    assert result.remarks == ()
    assert set(result.made_up) == {
        "tag customer='bench'",
        "tag region='bench'",
        "argument wire.iban='bench'",
        "argument wire.sum=1",
    }


@pytest.mark.parametrize("hook", ["on_start", "on_input", "before_model", "before_tool", "reserve"])
async def test_a_guard_that_always_halts_is_counted_and_hides_no_other_hook(hook):
    strict = type("Strict", (Guard,), {hook: lambda *_: Deny("never", halt=True)})()
    hooks = ("on_memory", "after_model", "on_output", "after_tool", "on_end")
    later = type("Later", (Guard,), dict.fromkeys(hooks, lambda *_: None))()
    result = await measure(Bus([strict, later]), rounds=2)
    assert all(calls(result).values())
    assert result.remarks[0].count == calls(result)["Strict", hook]
    assert "never" in str(result)
    assert result.breaches() == []


async def test_a_hook_behind_a_deny_is_named_as_not_timed():
    @guard
    def strict(event: Input, run):
        return Deny("never")

    assert "not timed: idle on on_input" in str(await measure(Bus([strict, idle]), rounds=1))


@pytest.mark.parametrize("options", [{}, {"fail_open": True}, {"shadow": True}])
async def test_a_broken_guard_is_a_breach_however_fast_it_is(options):
    @guard
    def broken(event: Input | Output, run):
        raise ValueError(event.text)

    result = await measure(Bus([broken.using(**options)]), rounds=1)
    [breach] = result.breaches(budget=60)
    assert f"broken failed {2 * result.turn.calls} times" in breach
    assert "ValueError" in breach


async def test_a_cancelled_bench_ends_its_run():
    ended = []

    class Stuck(Guard):
        async def on_input(self, event, run):
            scope.cancel()
            await anyio.sleep_forever()

        def on_end(self, outcome, run):
            ended.append(outcome)

    with anyio.CancelScope() as scope:
        await measure(Bus([Stuck()]))
    assert ended == ["cancelled"]


async def test_turns_of_one_session_share_a_history_as_the_guards_left_it(traffic):
    path = traffic(
        {"session": "a", "input": "I am ann@example.org", "output": "Hello."},
        {"session": "b", "input": "Other"},
        {"session": "a", "input": "Thanks"},
    )
    seen = []
    await measure(Bus([spy(seen, ModelCall), PII()]), traffic=path, rounds=1)
    assert [call.text for call, _ in seen[-3:]] == [
        "I am [EMAIL]",
        "I am [EMAIL]\nHello.\nThanks",
        "Other",
    ]


async def test_options_outrank_the_file_whose_arguments_stay_as_written(traffic):
    tool = {"name": "issue_refund", "args": '{"note": "no amount"}', "error": None}
    tags = {"customer": 17, "plan": "free"}
    path = traffic({"input": "Hi", "tools": [tool], "tags": tags, "model": "from-file"})
    seen = []
    cap = SpendCap(5, meter=ToolAmount("issue_refund", "amount"), per="customer")
    bus = Bus([spy(seen, ModelCall), cap], store=":memory:")
    result = await measure(bus, traffic=path, rounds=1, tags={"plan": "pro"}, model="given")
    call, run = seen[-1]
    assert (call.model, run.tags) == ("given", {"customer": "17", "plan": "pro"})
    assert verdicts(result) == {("SpendCap", "deny", "invalid_amount")}


@pytest.mark.parametrize(
    ("turn", "problem"),
    [
        ({"output": "secret"}, '"input" is missing'),
        ({"input": "secret", "ouput": "secret"}, '"ouput" is not a known key'),
        ({"input": ["secret"]}, '"input" should be a valid string'),
        ({"input": "secret", "tools": {"name": "secret"}}, '"tools" should be a list'),
        ({"input": "secret", "tools": [{"name": "a", "args": "secret"}]}, '"tools.0.args" should'),
        ({"version": 2, "input": "secret"}, "Upgrade guardbus"),
        ("secret", "not a JSON object"),
    ],
)
async def test_a_bad_turn_is_named_by_line_and_key_and_is_not_quoted(traffic, turn, problem):
    with pytest.raises(ConfigError, match=f"traffic.jsonl, line 2: .*{problem}") as raised:
        await measure(Bus([idle]), traffic=traffic({"input": "Hi"}, turn))
    assert "secret" not in str(raised.value)


async def test_a_saved_result_loads_again_and_holds_no_content(traffic, tmp_path):
    result = await measure(Bus([PII()]), traffic=traffic({"input": "ann@example.org"}), rounds=1)
    result.save(path := tmp_path / "baseline.json")
    assert Result.load(path) == result
    assert "example.org" not in path.read_text()


def taking(seconds, traffic="built-in 1"):
    timing = {"calls": 9, "p50": seconds, "p95": 2 * seconds, "p99": 9.0, "per_turn": seconds}
    hooks = [{"guard": "PII", "hook": "on_input", **timing}]
    return Result(traffic=traffic, rounds=1, machine="any", turn=timing, hooks=hooks)


def test_a_budget_limits_the_p95():
    assert taking(0.001).breaches(budget=0.002, guard_budgets={"PII": 0.002}) == []
    assert taking(0.001).breaches(budget=0.0015, guard_budgets={"PII": 0.0005}) == [
        "A turn takes 2.00 ms at p95, over the budget of 1.50 ms.",
        "PII on on_input takes 2.00 ms at p95, over the budget of 500 us.",
    ]


def test_a_budget_for_a_guard_that_was_not_timed_is_an_error_not_a_pass():
    with pytest.raises(ConfigError, match=r"pii, which was not timed\. Timed: PII"):
        taking(0.001).breaches(guard_budgets={"pii": 1})


def test_a_slowdown_is_a_breach_only_past_the_tolerance():
    assert taking(0.0014).breaches(baseline=taking(0.001)) == []
    assert taking(0.0016).breaches(baseline=taking(0.001)) != []
    assert taking(0.0014).breaches(baseline=taking(0.001), tolerance=0.2) != []
    assert "+40%" in taking(0.0014).table(taking(0.001))


def test_a_baseline_from_other_traffic_is_refused():
    with pytest.raises(ConfigError, match="other traffic"):
        taking(1).breaches(baseline=taking(1, traffic="file 0123"))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('```json\n{"input": "Hi"}\n```', r"not JSON \(column 1: Expecting value"),
        ('{"input": "Hi"}  # first', r"not JSON \(column 18: Extra data"),
        ('{"input": \u201cHi\u201d}', r"not JSON \(column 11: Expecting value"),
        ('[\n  {"input": "Hi"}\n]', "a JSON array"),
        ('[{"input": "Hi"}]', "a JSON array"),
    ],
)
async def test_a_line_that_is_no_json_object_is_refused_with_its_place(tmp_path, text, problem):
    (tmp_path / "turns").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=f"turns, line 1: .*{problem}"):
        await measure(Bus([idle]), traffic=tmp_path / "turns")


def test_an_empty_baseline_is_called_empty(tmp_path):
    (tmp_path / "base.json").touch()
    with pytest.raises(ConfigError, match="it is empty"):
        Result.load(tmp_path / "base.json")


async def test_a_tool_with_a_blank_error_did_not_fail(traffic):
    seen, tool = [], {"name": "find", "result": "found", "error": ""}
    path = traffic({"input": "Hi", "tools": [tool]})
    await measure(Bus([spy(seen, ToolResult)]), traffic=path, rounds=1)
    result, _ = seen[-1]
    assert (result.value, result.error) == ("found", None)


@pytest.mark.parametrize("can_answer_at_once", [True, False])
async def test_a_cap_is_timed_on_the_path_that_its_store_offers(can_answer_at_once):
    inner, used = open_store(":memory:"), set()

    class Waiting:
        keys = staticmethod(inner.keys)

        async def update(self, key, change, *, ttl=None):
            used.add(("waiting", ttl is not None))
            return await inner.update(key, change, ttl=ttl)

    class Quick(Waiting):
        def update_nowait(self, key, change, *, ttl=None):
            used.add(("at once", ttl is not None))
            return inner.update_nowait(key, change, ttl=ttl)

    bus = Bus([SpendCap(1000, ModelCalls(), window="1d")], store=":memory:")
    result = await measure(bus, rounds=1, store=Quick() if can_answer_at_once else Waiting())
    holds = [path for path, sets_expiry in used if sets_expiry]
    assert holds == ["at once" if can_answer_at_once else "waiting"]
    assert (result.remarks, await inner.keys("")) == ((), [])
