"""What the file holds, and what it never does."""

import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from guardbus import (
    Approval,
    Ask,
    ConfigError,
    Deny,
    Input,
    Message,
    Output,
    Rewrite,
    ToolCall,
    ToolResult,
    guard,
)
from guardbus.bench import measure
from guardbus.replay import replay
from guardbus_guards import PII, Recorder, SafeErrors
from tests.core.replay.support import (
    allows,
    asks,
    cap,
    chain,
    lines,
    no_refunds,
    refund,
    turn,
    verdicts,
)

pytestmark = pytest.mark.anyio

ADDRESS, OTHER = "jane.roe@example.org", "john.doe@example.net"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "traffic.jsonl"


async def test_a_turn_has_its_content_its_usage_and_the_verdict_of_a_later_cap(path):
    await turn(chain(Recorder(path), cap()), refund(), refund(), session="s-1", model="small")
    [line] = lines(path)
    said, _, asked, paid, _, denied, last = line["steps"]
    assert (line["version"], line["session"], line["tags"]) == (1, "s-1", {"customer": "c-17"})
    assert said["messages"] == [{"role": "user", "parts": ["Hi"]}]
    assert asked["attempts"][0]["usage"] == {"input_tokens": 100, "output_tokens": 20}
    assert (paid["args"], paid["result"]["value"]) == ({"amount": 400}, "Paid.")
    assert denied["verdicts"] == [
        {"hook": "reserve", "guard": "SpendCap", "verdict": "deny", "code": "spend_cap"}
    ]
    assert last["reply"]["text"] == "Done."


@pytest.mark.parametrize(
    "answer", [Approval(True, args={"to": OTHER}, by=OTHER), Approval(False, note=f"Ask {OTHER}.")]
)
@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("more", [[], [SafeErrors()]])
async def test_no_revealed_value_reaches_the_file(path, answer, fails, more):
    @guard
    def questions(call: ToolCall, run):
        return Ask("mail") if call.id == "c1" else None

    @guard
    def only_real_addresses(call: ToolCall, run):
        return None if "@" in call.args["to"] else Deny("no_address")

    async def mail(call):
        sent.append(call.args["to"])
        if fails:
            raise ValueError(f"no mailbox {call.args['to']}")
        return f"sent to {call.args['to']}"

    pii, sent = PII(action="pseudonymize"), []
    guards = [pii, Recorder(path), questions, pii.reveal(tools=["mail"]), only_real_addresses]
    bus = chain(*guards, *more, approver=lambda request: answer)
    call = ToolCall("mail", {"to": "[EMAIL_1]"})
    await turn(bus, call, call, say=f"I am {ADDRESS}", reply=ADDRESS, session="s", tool=mail)

    assert sent == [ADDRESS, OTHER][: 1 + answer.approved]
    assert "example" not in path.read_text()
    assert "[EMAIL_2]" in path.read_text()
    assert (await replay(bus, path)).changes == []


@pytest.mark.parametrize("event", [Input, Output, ToolCall, ToolResult])
@pytest.mark.parametrize("denies", [True, False])
async def test_what_an_earlier_guard_stops_or_removes_is_not_stored(path, event, denies):
    def check(seen, run):
        if any("ORCHID" in text for text in seen.texts()):
            return Deny("no") if denies else Rewrite(seen.map_text(lambda text: "[x]"))

    async def tool(call):
        return text(ToolResult)

    def text(kind):
        return "ORCHID" if kind is event else "fine"

    check.__annotations__["seen"] = event
    bus = chain(guard(check), Recorder(path))
    call = ToolCall("save", {"note": text(ToolCall)})
    await turn(bus, call, say=text(Input), reply=text(Output), tool=tool)

    assert "ORCHID" not in path.read_text()
    for replayed in (bus, chain(allows)):
        result = await replay(replayed, path)
        assert (result.changes, [*result.unknown]) == ([], ["withheld" if denies else "altered"])


def test_wrong_set_ups_are_refused(path):
    pii = PII(action="pseudonymize")
    for guards, message in [
        ([pii, pii.reveal(tools=["mail"]), Recorder(path)], "would store the real values"),
        ([Recorder(path).using(shadow=False)], "always a shadow"),
        ([Recorder(path).using(tools=["mail"])], "sees every tool"),
        ([Recorder(path), Recorder(f"{path}.2")], "two names"),
        ([Recorder(path), Recorder(path).using(name="again")], "twice"),
    ]:
        with pytest.raises(ConfigError, match=message):
            chain(*guards)
    with pytest.raises(ConfigError, match="Cannot write the traffic file"):
        Recorder(path / "inside")
    for sample in (0, 10, True, "0.1", float("nan")):
        with pytest.raises(ConfigError, match="sample="):
            Recorder(path, sample=sample)


async def test_a_file_that_cannot_be_written_fails_no_run(path, caplog):
    bus = chain(Recorder(path))
    path.unlink()
    path.mkdir()
    async with bus.run() as run:
        assert await run.check(Input("ORCHID")) == Input("ORCHID")
    assert "lost a turn" in caplog.text
    assert "ORCHID" not in caplog.text


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes.")
async def test_the_file_is_private_and_can_be_rotated(path):
    bus = chain(Recorder(path))
    await turn(bus, refund())
    path.rename(f"{path}.1")
    await turn(bus, refund())
    assert path.stat().st_mode & 0o777 == 0o600
    assert len((await replay(chain(cap()), f"{path}*")).changes) == 1


def test_processes_share_a_file(path):
    source = """if True:
        import anyio, sys
        from guardbus_guards import Recorder
        from tests.core.replay.support import chain, turn
        for _ in range(20):
            anyio.run(lambda: turn(chain(Recorder(sys.argv[1])), say="x" * 20_000))"""
    writers = [subprocess.Popen([sys.executable, "-c", source, path]) for _ in range(3)]
    assert [each.wait() for each in writers] == [0] * 3
    assert len(lines(path)) == 60


async def test_a_sample_takes_whole_sessions_and_the_replay_says_so(path):
    for _ in range(2):
        bus = chain(Recorder(path, sample=0.25))
        for number in range(80):
            await turn(bus, session=f"s-{number}")
    sessions = [line["session"] for line in lines(path)]
    assert 10 <= len(set(sessions)) <= 30
    assert len(sessions) == 2 * len(set(sessions))
    assert "undercount" in bus.explain()
    assert "Only 25% of sessions" in str(await replay(bus, path))


async def test_a_conversation_that_is_sent_whole_each_time_is_written_once(path):
    bus, messages, seen = chain(Recorder(path)), [Message("system", "Be brief.")], []
    for number in range(5):
        if number == 3:  # the new file must stand by itself
            path.rename(f"{path}.1")
        messages.append(Message("user", f"remark {number}"))
        await turn(bus, say=messages, session="s")
    assert path.read_text().count("remark 0") == 1

    @guard
    def notes(event: Input, run):
        seen.append(event.messages)

    await replay(chain(notes), path)
    assert seen == [tuple(messages[:5]), tuple(messages)]


async def test_values_that_are_not_json_replay_as_they_were(path):
    @dataclass
    class Order:
        total: Decimal
        day: date

    @guard
    def reads(call: ToolCall, run):
        order = call.args["order"]
        return Deny("old") if order.total > 5 and order.day.year < 2020 else None

    loop = []
    loop.append(loop)
    args = {"order": Order(Decimal("9.99"), date(2019, 1, 2)), "odd": ["\ud800", float("nan")]}
    await turn(chain(Recorder(path)), ToolCall("save", args), say="\ud800", session="\ud800")
    await turn(chain(Recorder(path)), ToolCall("save", {"order": loop}))
    result = await replay(chain(reads), path)
    assert (verdicts(result), result.damage) == ([("allow", "deny", "reads", "old")], [])


async def test_the_bench_plays_a_recording_and_adds_nothing_to_it(path):
    seen = []

    @guard
    def notes(event: Input | ToolCall | ToolResult | Output, run):
        seen.extend(event.texts())

    bus = chain(Recorder(path), asks, approver=lambda request: True)
    await turn(bus, refund(), ToolCall("find", {"order": "A-1"}), say="Hello", session="s")
    await turn(chain(no_refunds, Recorder(path)), refund(), reply="Sorry.", session="s")
    path.write_text(recorded := path.read_text() + path.read_text()[:90])
    await measure(chain(notes, Recorder(path)), traffic=path, rounds=1)
    assert set(seen) >= {"Hello", "A-1", "Paid.", "Done.", "Hi", "Sorry."}
    assert path.read_text() == recorded
