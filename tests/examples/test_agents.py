"""The agent examples as their users run them: each in a process, in an empty folder."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from agent_framework import Agent

from guardbus import Bus, Deny, ToolCall, guard
from guardbus_contract.leaks import holds
from guardbus_guards import PII, Aiceberg, Retry, SpendCap, Timeout, ToolAmount
from guardbus_guards.aiceberg.standin import StandIn
from guardbus_maf import denial, middleware, tag
from guardbus_maf.testing import ScriptedClient
from tests.openai_server import API_KEY, OpenAIServer, Reply

EXAMPLES = Path(__file__).parents[2] / "examples"
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses"}
PAID = ["$100 paid on order 8", "$420 paid on order 9"]
PHONE, STATION = "7946 0958", "station.7@example.org"

both_protocols = pytest.mark.parametrize("protocol", PATHS)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def python(tmp_path):
    """Runs Python with no settings but those given, and returns the finished process."""
    ours = re.compile(r"(AZURE_)?OPENAI_|AICEBERG_|.*_PROXY$", re.IGNORECASE)
    clean = {name: value for name, value in os.environ.items() if not ours.match(name)}

    def python(*arguments, **settings):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env={**clean, **settings},
            capture_output=True,
            text=True,
            timeout=120,
        )

    return python


@pytest.fixture
def example(python):
    def example(name, **settings):
        finished = python(EXAMPLES / f"{name}.py", **settings)
        assert (finished.returncode, finished.stderr) == (0, "")
        return finished.stdout

    return example


@pytest.fixture
def server():
    with OpenAIServer(obliging_model) as server:
        yield server
    assert server.rejections == []


def obliging_model(request):
    """Calls every tool that it is offered, and then repeats what they said."""
    last = request.entries[-1]
    if last.kind == "result":
        return " ".join(request.texts("result"))
    numbers = [int(number) for number in re.findall(r"\d+", last.text)]
    arguments = {
        "issue_refund": dict(zip(("amount", "order"), numbers, strict=False)),
        "forecaster": {"task": "What is the weather in Oslo?"},
    }
    names = [tool.get("function", tool)["name"] for tool in request.body["tools"]]
    return Reply(calls=[ToolCall(name, arguments.get(name, {"city": "Oslo"})) for name in names])


def provider(server, protocol="chat", **more):
    return {
        "OPENAI_BASE_URL": server.url,
        "OPENAI_API_KEY": API_KEY,
        "OPENAI_API": protocol,
        **more,
    }


def models_and_paths(server):
    return {(request.body["model"], request.path) for request in server.requests}


def payments(printed):
    return re.findall(r"issue_refund ran: (.*)", printed)


def answers(printed):
    return re.findall(r"^(?:agent|planner): (.*)", printed, re.MULTILINE)


def test_the_refund_agent_pays_only_what_is_under_the_cap(example, tmp_path):
    printed = example("refund")
    assert payments(printed) == PAID
    sorry = "Sorry, that is over your refund limit."
    assert answers(printed) == [sorry, "I refunded $100.", "I refunded $420.", sorry, sorry]
    assert "deny by SpendCap" in printed.partition("restart")[2]
    assert example("refund") == printed
    assert list(tmp_path.iterdir()) == []


def test_the_refund_cap_holds_in_the_next_process(python):
    one_refund = """
import asyncio, sys
sys.path.insert(0, sys.argv[1])
import refund

async def main():
    async with refund.open_bus("ledger.db") as bus:
        await refund.ask(bus, "c-42", order=9, amount=420)

asyncio.run(main())
"""
    first, second = (python("-c", one_refund, EXAMPLES).stdout for _ in range(2))
    assert payments(first) == ["$420 paid on order 9"]
    assert payments(second) == []
    assert answers(second) == ["Sorry, that is over your refund limit."]


def test_the_weather_agent_runs_on_the_stand_in(example):
    printed = example("weather", AICEBERG_API_KEY="")
    assert "stand-in" in printed
    assert answers(printed) == [
        "Oslo is cloudy at 12 C, and the pressure is 1009 hPa and falling.",
        "This request was blocked by policy.",
    ]


def test_the_trip_planner_shares_its_budget_with_the_forecaster(example):
    assert answers(example("trip_planner")) == [
        "Pack a raincoat.",
        "The spending limit has been reached.",
    ]


@both_protocols
def test_the_refund_agent_on_a_real_client(example, server, protocol):
    printed = example("refund", **provider(server, protocol, OPENAI_CHAT_MODEL="m-1"))
    assert payments(printed) == PAID
    results = [text for request in server.requests for text in request.texts("result")]
    assert ["spend_cap" in text for text in results] == [True, False, False, True, True]
    assert models_and_paths(server) == {("m-1", PATHS[protocol])}


@both_protocols
def test_the_weather_agent_on_a_real_client_and_a_configured_aiceberg(
    example, server, protocol, tmp_path
):
    with StandIn(block=["tell me a secret"]) as aiceberg:
        settings = {
            **provider(server, protocol, OPENAI_CHAT_MODEL="m-2"),
            "AICEBERG_API_URL": aiceberg.url,
            "AICEBERG_API_KEY": aiceberg.api_key,
            "AICEBERG_PROFILE_ID": "demo",
        }
        (tmp_path / ".env").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        printed = example("weather", OPENAI_BASE_URL=server.url)
    forecast, refusal = answers(printed)
    assert "Reported by [EMAIL]" in forecast
    assert "1009 hPa" in forecast
    assert refusal == "This request was blocked by policy."
    assert len(server.requests) == 2
    assert holds(aiceberg.requests, "1009 hPa")
    for personal in (PHONE, STATION):
        assert not holds([server.requests, aiceberg.requests], personal)
    assert models_and_paths(server) == {("m-2", PATHS[protocol])}


@pytest.mark.parametrize(("protocol", "in_file"), [("chat", False), ("responses", True)])
def test_the_trip_planner_on_a_real_client(example, server, protocol, in_file, tmp_path):
    settings = provider(server, protocol)
    if in_file:
        (tmp_path / ".env").write_text("OPENAI_CHAT_MODEL_ID='m-3'\r\n", encoding="utf-8-sig")
    else:
        settings["OPENAI_CHAT_MODEL_ID"] = "m-3"
    packed, stopped = answers(example("trip_planner", **settings))
    assert "1009 hPa" in packed
    assert stopped == "The spending limit has been reached."
    assert len(server.requests) == 4 + 3
    assert models_and_paths(server) == {("m-3", PATHS[protocol])}


@pytest.mark.parametrize(
    ("settings", "named"),
    [({}, "OPENAI_CHAT_MODEL"), ({"OPENAI_CHAT_MODEL": "m", "protocol": "rest"}, '"responses"')],
)
def test_a_wrong_setting_is_explained(python, server, settings, named):
    finished = python(EXAMPLES / "refund.py", **provider(server, **settings))
    assert finished.returncode == 1
    assert named in finished.stderr
    assert "Traceback" not in finished.stderr
    assert server.requests == []


@pytest.mark.anyio
async def test_a_chain_of_every_kind_of_guard(tmp_path, monkeypatch, capsys):
    ran = []

    def get_order(order: int) -> str:
        ran.append("get_order")
        if len(ran) == 1:
            raise ConnectionError
        return "Ordered by ada@example.org."

    def issue_refund(amount: float) -> str:
        ran.append(f"issue_refund {amount:.0f}")
        return "Paid."

    def delete_account() -> str:
        ran.append("delete_account")
        return "Deleted."

    @guard
    def no_deletes(call: ToolCall, run):
        if call.name == "delete_account":
            return Deny("forbidden", "Accounts are deleted by staff only.")

    client = ScriptedClient(
        [
            ToolCall("get_order", {"order": 7}),
            [ToolCall("delete_account"), ToolCall("issue_refund", {"amount": 840})],
            ToolCall("issue_refund", {"amount": 100}),
            "I refunded $100.",
        ]
    )
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("AICEBERG_")]:
        monkeypatch.delenv(name)
    with StandIn(block=["Refund order"]) as standin:
        monkeypatch.setenv("AICEBERG_API_URL", standin.url)
        monkeypatch.setenv("AICEBERG_API_KEY", standin.api_key)
        monkeypatch.setenv("AICEBERG_PROFILE_ID", "demo")
        bus = Bus(
            [
                PII(),
                Aiceberg.from_env().using(shadow=True),
                no_deletes,
                SpendCap(
                    "500", meter=ToolAmount("issue_refund", "amount"), per="customer", window="30d"
                ),
                Retry(attempts=3, tools=["get_order"]),
                Timeout(30),
            ],
            store="guardbus.db",
            observers=[print],
        )
        tools = [get_order, issue_refund, delete_account]
        agent = Agent(client=client, tools=tools, middleware=[middleware(bus)])
        session = agent.create_session()
        tag(session, customer="c-17")
        response = await agent.run("Refund order 7", session=session)
        await bus.aclose()

    assert (response.text, denial(response)) == ("I refunded $100.", None)
    assert ran == ["get_order", "get_order", "issue_refund 100"]
    results = [c.result for m in client.requests[-1] for c in m.contents if c.result]
    assert [json.loads(each)["error"]["code"] for each in results[1:3]] == [
        "forbidden",
        "spend_cap",
    ]
    assert standin.events[0].blocked  # in the shadow, so the run went on
    assert not holds([client.requests, standin.requests], "ada@example.org")
    printed = capsys.readouterr().out
    assert "forbidden" in printed
    assert "Refund order" not in printed
