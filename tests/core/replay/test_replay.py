"""What a changed chain would have done."""

import gzip
import sqlite3
from dataclasses import dataclass, replace

import anyio
import pytest

from guardbus import (
    Approval,
    Bus,
    ConfigError,
    Denied,
    Deny,
    Flag,
    Guard,
    GuardFailed,
    Input,
    Memory,
    Message,
    ModelCall,
    ModelResult,
    Output,
    Reask,
    Rewrite,
    Tool,
    ToolCall,
    ToolReply,
    ToolResult,
    Usage,
    guard,
)
from guardbus.replay import replay
from guardbus_guards import (
    PII,
    CircuitBreaker,
    ModelCost,
    Provenance,
    Recorder,
    Retry,
    SpendCap,
    Timeout,
    Tokens,
    ToolPolicy,
)

from .support import (
    DAY,
    START,
    Clock,
    allows,
    asks,
    cap,
    chain,
    no_refunds,
    pay,
    refund,
    spent,
    turn,
    verdicts,
)

pytestmark = pytest.mark.anyio

CAPPED = ("allow", "deny", "SpendCap", "spend_cap")


async def five_refunds(path, *guards, apart=60, **options):
    clock = Clock()
    bus = chain(Recorder(path), *guards, clock=clock, **options)
    for number in range(5):
        await turn(bus, refund(), session=f"s-{number}")
        clock.now += apart
    return bus


async def test_a_cap_would_have_denied_four_of_five_refunds(path):
    await five_refunds(path)
    result = await replay(chain(cap()), path)
    assert verdicts(result) == [CAPPED] * 4
    assert [(each.session_id, each.tool, each.time) for each in result.changes] == [
        (f"s-{number}", "refund", START + 60 * number) for number in range(1, 5)
    ]
    assert (result.affected("blocked"), result.affected("let_through")) == (4, 0)
    assert (spent(result, "ledger"), spent(result, "tool_calls")) == ([(2000, 400)], [(5, 1)])
    assert not any(each.uncertain or each.content for each in result.changes)


@pytest.mark.parametrize(("apart", "denied"), [(2 * DAY, 0), (60, 4)])
async def test_windows_follow_the_recorded_clock(path, apart, denied):
    await five_refunds(path, apart=apart)
    assert verdicts(await replay(chain(cap(window="1d")), path)) == [CAPPED] * denied


async def test_later_changes_in_a_conversation_are_uncertain(path):
    await turn(chain(Recorder(path)), *[refund()] * 5, session="s")
    result = await replay(chain(cap()), path)
    assert verdicts(result) == [CAPPED] * 4
    assert [each.uncertain for each in result.changes] == [False, True, True, True]


async def test_a_call_that_was_denied_is_charged_now_but_has_no_result(path):
    @guard
    def sees(result: ToolResult, run):
        results.append(result.value)

    results = []
    await five_refunds(path, cap())
    result = await replay(chain(cap(1200), sees), path)
    assert verdicts(result) == [("deny", "allow", "SpendCap", "spend_cap")] * 2
    assert (results, result.unknown["no_result"]) == (["Paid."], 2)
    assert spent(result, "ledger") == [(400, 1200)]


async def test_nothing_of_the_real_bus_is_used(path, tmp_path):
    @guard
    def speaks(call: ToolCall, run):
        run.emit("hello")

    await five_refunds(path)
    heard, limit, store = [], cap(ask_above=450, limit=5000), tmp_path / "bus.db"
    guards = [speaks, limit, Recorder(tmp_path / "new.jsonl")]
    async with Bus(guards, store=store, observers=[heard.append], approver=heard.append) as bus:
        with bus.listen() as notices:
            result = await replay(bus, path)
        heard += [each async for each in notices]
        assert (heard, await bus.store.keys("")) == ([], [])
        await turn(bus, refund())  # and it still works as it did
        assert await bus.store.keys("spend/")
    assert verdicts(result) == [("allow", "ask", "SpendCap", "spend_approval")] * 4
    assert (result.affected("sent_to_person"), spent(result, "ledger")) == (4, [(2000, 400)])
    assert (tmp_path / "new.jsonl").read_text().count("\n") == 1


async def test_a_new_ask_on_a_bus_with_no_approver_comes_with_a_warning(path):
    await five_refunds(path)
    result = await replay(chain(asks), path)
    assert verdicts(result) == [("allow", "ask", "asks", "large")] * 5
    assert "has no approver" in str(result)


async def test_a_call_that_was_approved_and_then_denied_is_let_through_by_a_higher_limit(path):
    def capped(limit, *guards):
        return chain(*guards, asks, cap(limit), approver=lambda request: True)

    for _ in range(2):
        await turn(capped(300, Recorder(path)), refund())
    for against in (None, capped(300)):
        result = await replay(capped(5000), path, against=against)
        assert verdicts(result) == [("deny", "allow", "SpendCap", "spend_cap")] * 2
        assert (result.affected("let_through"), spent(result, "ledger")) == (2, [(0, 800)])
        assert "sent to a person" not in str(result)
    never_asked = await replay(capped(5000), path, against=chain(no_refunds))
    assert never_asked.affected("sent_to_person") == 2


async def test_the_summary_explains_a_shadow_cap(path):
    await five_refunds(path)
    trial = cap(window="30d").using(name="trial_of_the_limit", shadow=True)
    result = await replay(chain(trial), path)
    [ledger] = [each for each in result.spending if each.kind == "ledger"]
    assert (result.changes, ledger.after) == ([], 2000)
    assert f"ledger {ledger.name}  " in str(result)
    assert "not counted as changes. Its verdicts: deny 4 times." in result.notes[0]
    assert "can exceed its limit" in result.notes[1]


async def test_a_kept_verdict_is_explained_with_its_guard_and_its_own_cause(path):
    @guard(timeout=0.01)
    async def stalls(call: ToolCall, run):
        await anyio.sleep_forever()

    bus = chain(PII(), Recorder(path), stalls)
    await turn(bus, say="I am jane.roe@example.org")
    with pytest.raises(GuardFailed):
        await turn(bus, refund())
    assert [note for note in (await replay(bus, path)).notes if "kept" in note] == [
        "1 event kept the recorded verdict of PII, because the recording lacks the original text "
        "that this guard judged.",
        "1 event kept the recorded verdict of stalls, because this guard timed out when the "
        "traffic was recorded.",
    ]


async def test_recorded_answers_are_used_again(path):
    answers = iter([True, False, Approval(True, args={"amount": 50}), True, False])
    bus = await five_refunds(path, asks, cap(5000), approver=lambda request: next(answers))
    same = await replay(bus, path)
    assert (same.changes, spent(same, "ledger")) == ([], [(850, 850)])
    assert verdicts(await replay(chain(asks, cap()), path)) == [("ask", *CAPPED[1:])]
    without = await replay(chain(allows), path)
    assert [each.before for each in without.changes] == ["ask", "deny", "ask", "ask", "deny"]
    assert without.affected("let_through") == 5


async def test_a_denied_input_ends_its_turn_and_is_listed_once(path):
    class Closed(Guard):
        def on_start(self, run):
            return Flag("late")

        def on_input(self, event, run):
            return Deny("closed")

    await turn(chain(Recorder(path)), refund())
    result = await replay(chain(Closed(), no_refunds), path, content=True)
    assert [(each.event, each.after, each.content) for each in result.changes] == [
        ("input", "deny", "Hi")
    ]
    assert (spent(result, "tool_calls"), result.unknown["unreached"]) == ([(1, 0)], 4)


async def test_replies_and_results_are_judged_too(path):
    async def finds(call):
        return "jane.roe@example.org"

    await turn(chain(Recorder(path)), refund(), reply="Mail jane.roe@example.org.", tool=finds)
    result = await replay(chain(PII()), path)
    assert [(each.event, each.after, each.hook) for each in result.changes] == [
        ("tool_call", "rewrite", "after_tool"),
        ("reply", "rewrite", "after_model"),
    ]


async def test_a_stricter_guard_still_sees_text_that_it_had_rewritten(path):
    await turn(chain(PII(), Recorder(path)), say="ORCHID, says jane.roe@example.org")
    strict = PII(patterns={"PLAN": "ORCHID"}, actions={"PLAN": "block"})
    assert verdicts(await replay(chain(strict), path)) == [("rewrite", "deny", "PII", "pii")]


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize(
    "strict", [ToolPolicy(allow=["find"]), CircuitBreaker(1)], ids=["withdrawn", "batch"]
)
async def test_calls_that_are_refused_unchecked(path, tmp_path, place, strict):
    script = [ToolCall("find"), refund(), refund()]
    guards = [strict]
    guards.insert(place, Recorder(path))
    await turn(chain(*guards), *script)
    await turn(chain(Recorder(loose := tmp_path / "loose.jsonl")), *script)
    count = 1 + isinstance(strict, ToolPolicy)
    assert (await replay(chain(strict), path)).changes == []
    found = [(each.tool, each.after) for each in (await replay(chain(allows), path)).changes]
    assert found == [("refund", "allow")] * count * (1 - place)
    found = [(each.tool, each.after) for each in (await replay(chain(strict), loose)).changes]
    assert found == [("refund", "deny")] * count


async def test_a_reply_that_was_written_again_keeps_its_count(path):
    def again(limit):
        @guard
        def judge(output: Output, run):
            return Reask("short", "More.", limit)

        return judge

    await turn(chain(Recorder(path), again(2)))
    assert (await replay(chain(again(2)), path)).changes == []
    assert verdicts(await replay(chain(again(1)), path)) == [("reask", "deny", "judge", "short")]


async def test_retries_and_time_limits_take_no_time_and_are_charged(path):
    async def flaky(call):
        attempts.append(call)
        if len(attempts) == 1:
            await anyio.sleep_forever()
        raise ConnectionError

    attempts = []
    guards = [Retry(tools=["refund"], backoff=0), Timeout(tool=0.05), cap(5000)]
    await turn(chain(Recorder(path), *guards), refund(), tool=flaky)
    with anyio.fail_after(30):
        slow = Retry(5, tools=["refund"], backoff=60, max_backoff=60, deadline=600)
        result = await replay(chain(slow, *guards[1:]), path)
    assert (result.changes, spent(result, "ledger")) == ([], [(1200, 1200)])
    assert verdicts(await replay(chain(cap(900)), path)) == [CAPPED]


@pytest.mark.parametrize("room", [-1, 0])
async def test_a_cap_on_tokens_holds_exactly_what_it_held(path, room):
    async def ask(bus):
        history = [Message("assistant", "Grüß Gott", tool_calls=[refund()])]
        history.append(Message("tool", tool_replies=[ToolReply("c1", "Paid.")]))
        tools = [Tool("refund", "Pays.", {"type": "object"})]
        async with bus.run() as run:
            await run.call(ModelCall(history, instructions="Hi", tools=tools, max_tokens=9), pay)

    records = []
    await ask(chain(SpendCap(9999, Tokens()), observers=[records.append]))
    [held] = [int(each.hops[0].details["held"]) for each in records if each.hook == "reserve"]
    await ask(chain(Recorder(path), SpendCap(held, Tokens())))
    result = await replay(chain(SpendCap(held + room, Tokens())), path)
    assert verdicts(result) == [CAPPED] * -room


async def test_calls_that_raced_are_replayed_in_the_order_of_the_race(path):
    bus, first_holds, second_ended = chain(Recorder(path), cap()), anyio.Event(), anyio.Event()

    async def slow(call):
        first_holds.set()
        await second_ended.wait()
        return "Paid."

    async with anyio.create_task_group() as tasks, bus.run(tags={"customer": "c-17"}) as early:
        tasks.start_soon(lambda: turn(bus, refund(), tool=slow))
        await first_holds.wait()
        with pytest.raises(Denied):
            await early.call(refund(), pay)
        second_ended.set()
    assert (await replay(bus, path)).changes == []


async def test_a_guard_that_lets_one_call_run_at_a_time_does_not_hang_the_replay(path):
    class OneAtATime(Guard):
        async def around_tool(self, call, proceed, run):
            async with lock:
                return await proceed(call)

    async def waits(call):
        await anyio.sleep(0.01)

    lock, bus = anyio.Lock(), chain(Recorder(path))
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(lambda: turn(bus, refund(), tool=waits))
    with anyio.fail_after(30):
        assert verdicts(await replay(chain(OneAtATime(), cap()), path)) == [CAPPED] * 2


async def test_a_replay_can_be_cancelled_while_calls_overlap(path):
    @guard
    def cancels(result: ToolResult, run):
        scope.cancel()

    async def waits(call):
        await anyio.sleep(0.01)

    bus = chain(Recorder(path))
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(lambda: turn(bus, refund(), tool=waits))
    with anyio.CancelScope() as scope:
        await replay(chain(cancels), path)
    assert scope.cancelled_caught


async def test_a_sub_agent_runs_only_if_its_tool_does(path):
    bus = chain(Recorder(path))
    await turn(bus, ToolCall("helper"), tool=lambda call: turn(bus, refund(600)), session="s")
    [change] = (await replay(chain(cap()), path)).changes
    assert (change.tool, change.session_id) == ("refund", "s")
    result = await replay(chain(ToolPolicy(allow=["refund"])), path)
    assert spent(result, "tool_calls") == [(1, 0), (1, 0)]


@dataclass(frozen=True)
class Turns:
    count: int = 0


async def test_session_state_and_history_carry_from_turn_to_turn(path):
    class Limit(Guard):
        async def on_input(self, event, run):
            turns = await run.session.update(Turns, lambda old: Turns(old.count + 1))
            return Deny("too_long") if turns.count > 2 else None

        def on_memory(self, event, run):
            histories.append([message.text for message in event.messages])

    bus, histories = chain(Recorder(path)), []
    for number in range(3):
        async with bus.run(session="s") as run:
            await run.check(Input(f"remark {number}"))
            await run.check(Memory([Message("user", "stored")] * number))
    assert verdicts(await replay(chain(Limit()), path)) == [("allow", "deny", "Limit", "too_long")]
    assert histories == [[], ["remark 0"]]


@pytest.mark.parametrize(
    "earlier",
    [
        Message("user", "a page", retrieved=True),
        Message("tool", tool_replies=[ToolReply("c", "a page")]),
    ],
)
async def test_taint_from_what_was_loaded_is_replayed(path, earlier):
    bus = chain(Recorder(path), Provenance(), approver=lambda request: True)
    async with bus.run(session="s") as run:
        await run.check(Memory([earlier]))
        await run.call(refund(), pay)
    assert (await replay(bus, path)).changes == []
    assert verdicts(await replay(chain(allows), path)) == [
        ("ask", "allow", "Provenance", "tainted")
    ]


async def test_a_remote_guard_is_called_only_on_request(path):
    class Judge(Guard):
        remote = True

        def before_tool(self, call, run):
            calls.append(call)
            return Deny("unsafe") if len(calls) == 1 else None

    calls = []
    bus = await five_refunds(path, Judge(), cap(5000))
    result = await replay(bus, path)
    assert (result.changes, len(calls), spent(result, "ledger")) == ([], 5, [(1600, 1600)])
    assert "Remote guards were left out" in str(result)
    assert verdicts(await replay(bus, path, remote=True)) == [("deny", "allow", "Judge", "unsafe")]


async def test_two_chains_are_compared_with_each_other(path):
    await five_refunds(path)
    result = await replay(chain(cap(1200)), path, against=chain(cap()))
    assert verdicts(result) == [("deny", "allow", "SpendCap", "spend_cap")] * 2
    assert spent(result, "ledger") == [(400, 1200)]
    assert (await replay(chain(cap()), path, against=chain(cap()))).changes == []


async def test_ledgers_can_be_seeded_from_a_store_which_stays_as_it_is(path, tmp_path):
    def stored():
        database = sqlite3.connect(store)
        dump = list(database.iterdump())
        database.close()
        return dump

    await five_refunds(path)
    async with chain(cap(), store=(store := tmp_path / "bus.db")) as bus:
        await turn(bus, refund(200))
        before = stored()
        for seed in (store, bus.store):
            assert verdicts(await replay(bus, path, seed=seed)) == [CAPPED] * 5
        assert stored() == before
    with pytest.raises(ConfigError, match="no such store"):
        await replay(chain(cap()), path, seed=tmp_path / "typo.db")


async def test_namespaces_keep_their_own_ledgers(path):
    for namespace in ("acme", "acme", "globex"):
        await turn(chain(Recorder(path), namespace=namespace), refund())
    assert verdicts(await replay(chain(cap()), path)) == [CAPPED]


async def test_a_cheaper_model_shows_in_the_spending(path):
    @guard
    def cheaper(call: ModelCall, run):
        return Rewrite(replace(call, model="small"))

    async def model(call):
        return ModelResult(call, "Hi", usage=Usage(1_000_000, 0), model=call.model)

    async with chain(Recorder(path)).run() as run:
        await run.call(ModelCall(model="large"), model)
    prices = {"large": {"input": 10, "output": 10}, "small": {"input": 1, "output": 1}}
    result = await replay(chain(cheaper, SpendCap(99, ModelCost(prices=prices))), path)
    assert spent(result, "ledger") == [(10, 1)]


async def test_files_may_come_in_any_order_compressed_and_overlapping(path, tmp_path):
    await five_refunds(path)
    turns = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(reversed(turns[1:])))
    (older := tmp_path / "older.gz").write_bytes(gzip.compress(b"".join(turns[:3])))
    heard = []
    result = await replay(chain(cap()), [path, older], progress=lambda *said: heard.append(said))
    assert [each.session_id for each in result.changes] == ["s-1", "s-2", "s-3", "s-4"]
    assert (result.turns, heard[0][1], heard[-1]) == (5, None, (5, 5))
