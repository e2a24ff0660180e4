import asyncio
import logging
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from guardbus import Bus, ToolCall
from guardbus_maf import denial
from tests.guards.maf_agent import Chat

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.anyio
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def anyio_backend():
    return "asyncio"


def load(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("turn_logger", "Take an umbrella.\n"),
        ("retrieval", "From our policy: Context:\nReturns are free within 30 days.\n"),
        ("nudge", "'Be exact.'\n'Be exact.\\nIf you know enough, answer now.'\n"),
        (
            "error_tracker",
            "Our systems are down. Please try later.\n[Errors(count=1), Errors(count=2)]\n",
        ),
        (
            "judge",
            "With 4 model calls: It is on its way.\n"
            "With 3 model calls: The spending limit has been reached.\n",
        ),
        ("typed_reply", "Ticket(topic='billing', urgency='high')\n"),
        (
            "injected_email",
            "Held: mail to drop@evil.example. The conversation has read untrusted text from "
            "read_inbox, and the argument 'to' has a value that came neither from the user nor "
            "from a trusted tool.\nSent to team@example.org.\n",
        ),
        ("permission_prompt", "Allow read_file? always\nI have read both.\n"),
        (
            "refund_approval",
            "Waiting: Refunds above $500 need a person.\nRefunded $840 on order 7.\n"
            "The request is closed.\n",
        ),
    ],
)
def test_each_recipe_runs_as_a_script(name, printed, capsys, monkeypatch):
    monkeypatch.setattr(logging, "basicConfig", lambda: None)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out == printed


@both_ways
async def test_the_turn_logger_logs_each_turn_even_one_that_fails(stream, caplog):
    recipe = load("turn_logger")
    caplog.set_level(logging.INFO, "turns")
    script = [ToolCall("get_weather", {"city": "Oslo"}), "Rain.", ConnectionError()]
    chat = Chat([recipe.TurnLogger()], script, tools=[recipe.get_weather], stream=stream)
    await chat.say("Oslo?")
    with pytest.raises(ConnectionError):
        await chat.say("Bergen?")
    assert [each.message.rpartition(",")[0] for each in caplog.records if each.name == "turns"] == [
        "completed: 2 model calls, tools ('get_weather',)",
        "failed: 1 model calls, tools ()",
    ]


@both_ways
async def test_retrieved_context_serves_every_call_of_one_turn_and_is_not_stored(stream):
    def look() -> str:
        return "seen"

    script = [ToolCall("look"), "Yes.", "Soon.", "Bye."]
    chat = Chat([load("retrieval").Retrieval()], script, tools=[look], stream=stream)
    for prompt in ("Can I return it?", "When does it ship?", "Thanks."):
        await chat.say(prompt)
    contexts = [[text for text in chat.sent(n) if "Context" in text] for n in range(4)]
    returns, ships = (
        "Context:\nReturns are free within 30 days.",
        "Context:\nOrders ship in two days.",
    )
    assert contexts == [[returns], [returns], [ships], []]
    assert "Context" not in chat.stored


@both_ways
async def test_the_nudge_comes_once_in_each_later_call_and_not_in_the_next_turn(stream):
    recipe, search = load("nudge"), ToolCall("search", {"query": "x"})
    script = [search, search, "Oslo.", "Bye."]
    chat = Chat([recipe.nudge], script, tools=[recipe.search], stream=stream, instructions="Be.")
    await chat.say("Capital?")
    await chat.say("Thanks.")
    nudges = [options["instructions"].count("answer now") for options in chat.client.options]
    assert nudges == [0, 1, 1, 0]


@both_ways
async def test_the_error_tracker_resets_for_each_turn_but_tallies_the_session(stream):
    def works() -> str:
        return "fine"

    recipe, fails = load("error_tracker"), ToolCall("get_order", {"number": 7})
    bus = Bus([recipe.ErrorTracker()], store=":memory:")
    script = [fails, ToolCall("works"), fails, "Sorry.", fails, fails]
    chat = Chat(bus, script, tools=[recipe.get_order, works], stream=stream)
    assert (await chat.say("One")).text == "Sorry."
    assert denial(await chat.say("Two")).code == "tools_down"
    async with bus.run(session=chat.session.session_id) as run:
        assert (await run.session.get(recipe.Errors)).count == 4


@both_ways
async def test_permission_is_remembered_for_one_tool_and_one_session(stream):
    ran, asked = [], []

    def read() -> None:
        ran.append("read")

    def write() -> None:
        ran.append("write")

    async def user(notices, answers):
        async for question in notices:
            asked.append(question.value.call.name)
            question.answer(answers.pop(0))

    bus = Bus([load("permission_prompt").permission], store=":memory:")
    reads, writes = ToolCall("read"), ToolCall("write")
    script = [reads, reads, "Done.", reads, writes, "Done.", reads, "Done."]
    chat = Chat(bus, script, tools=[read, write], stream=stream)
    async with asyncio.TaskGroup() as tasks:
        with bus.listen() as notices:
            tasks.create_task(user(notices, ["once", "always", "no"]))
            await chat.say("One")
            await chat.say("Two")
    chat.session = chat.agent.create_session()
    await chat.say("Nobody is there to ask.")
    assert (asked, ran) == (["read", "read", "write"], ["read"] * 3)


async def test_a_refund_approved_in_another_process_runs_once(tmp_path, capsys):
    recipe = load("refund_approval")
    await recipe.request(tmp_path, 840)
    code = (
        "import asyncio, pathlib, runpy, sys;"
        "asyncio.run(runpy.run_path(sys.argv[1])['decide'](pathlib.Path(sys.argv[2]), True))"
    )
    command = [sys.executable, "-c", code, EXAMPLES / "refund_approval.py", tmp_path]
    assert subprocess.check_output(command, text=True).count("Refunded $840 on order 7.") == 1
    await recipe.decide(tmp_path, True)  # the same answer, on the old copy of the session
    assert "Refunded" not in capsys.readouterr().out


async def test_a_rejected_refund_never_runs_and_a_small_one_does_not_wait(tmp_path, capsys):
    recipe = load("refund_approval")
    await recipe.request(tmp_path, 840)
    await recipe.decide(tmp_path, False)
    await recipe.decide(tmp_path, True)
    assert "Refunded" not in capsys.readouterr().out
    await recipe.request(tmp_path, 500)
    assert capsys.readouterr().out == "Refunded $500 on order 7.\n"
