import pytest

from . import application

command = application.command

APP = """
from guardbus import Bus, ToolCall, guard

@guard
def no_deletes(call: ToolCall, run):
    raise AssertionError("explain calls no guard")

print("starting up")
guards = [no_deletes]
bus = Bus(guards)

class Holder:
    bus = bus

def make():
    return bus

async def make_later():
    return bus

def make_for(tenant):
    return bus

def make_empty():
    return Bus([])
"""

FILES = {
    "app.py": APP,
    "src/shop/__init__.py": "",
    "src/shop/chain.py": APP,
    "src/shop/main.py": "from .chain import bus",
    "broken.py": "import os\nkey = os.environ['NO_SUCH_SETTING']",
    "unfinished.py": "\n\nbus = (",
    "needy.py": "import no_such_package",
    "script.py": "raise SystemExit(0)",
    "json.py": APP,
}


@pytest.mark.parametrize(
    "target",
    [
        "app:bus",
        "app.py:bus",
        "app:Holder.bus",
        "app:make",
        "app:make()",
        "app:make_later",
        "src/shop/main.py:bus",
        "src/shop/main:bus",
    ],
)
def test_it_prints_the_coverage_and_nothing_else(command, target):
    done = command("explain", target, files=FILES)
    assert done.status == 0
    assert done.out.splitlines()[0].split() == ["before_tool", "no_deletes"]
    assert "not checked" in done.out


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("app", "Write MODULE:NAME"),
        ("app.bus", "Write MODULE:NAME"),
        (".app:bus", "Write MODULE:NAME"),
        ("ap:bus", "There is no module 'ap' in"),
        ("app.inner:bus", "There is no module 'app.inner'"),
        ("nowhere/app.py:bus", "There is no file"),
        ("/:bus", "There is no file"),
        ("json.py:bus", "Rename the file"),
        ("app:buss", "has no 'buss'. Did you mean app:bus?"),
        ("app:guards", "gives list, not a Bus. Pass it to Bus"),
        ("app:make_for", "needs arguments"),
        ("app:make_empty", "app.py, line 25: The chain is empty"),
        ("broken:bus", "broken.py, line 2: 'NO_SUCH_SETTING'"),
        ("unfinished:bus", "unfinished.py, line 3"),
        ("needy:bus", "needy.py, line 1: No module named 'no_such_package'. Install it"),
        ("script:bus", '__name__ == "__main__"'),
    ],
)
def test_a_wrong_target_gets_the_place_and_the_fix(command, target, message):
    done = command("explain", target, files=FILES)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_a_name_cannot_steer_the_terminal(command):
    source = APP + 'bus = Bus([no_deletes.using(name="a\\x1b[2J")])'
    assert "a\\x1b[2J" in command("explain", "app:bus", files={"app.py": source}).out


def test_a_reviewer_can_read_each_guards_policy_and_no_key(command):
    source = """
        from guardbus import Bus
        from guardbus_guards import *

        refunds = ToolAmount("refund", "amount")
        bus = Bus(
            [
                PII(action="hash", key="ORCHID" * 6, actions={"CREDIT_CARD": "block"}),
                Aiceberg(url="http://127.0.0.1:9", api_key="ORCHID", profile_id="p"),
                SpendCap("500", meter=refunds, per=("tenant", "customer"), window="30d"),
                SpendCap("9000", meter=refunds),
                ToolPolicy(allow=["search_*"], ask=["refund"]),
                Provenance(targets={"send": ["to"]}),
                TrimHistory(7),
            ],
            store=":memory:",
        )
    """
    out = command("explain", "app:bus", files={"app.py": source}).out
    lines = [line.removeprefix("settings").strip() for line in out.splitlines()]
    settings = dict(line.split(": ", 1) for line in lines[-7:])
    assert "actions={CREDIT_CARD=block}" in settings["PII"]
    assert all(each in settings["SpendCap"] for each in ("500", "refund", "tenant", "30d"))
    assert "9000" in settings["SpendCap #2"]
    assert settings["ToolPolicy"] == "allow=[search_*], ask=[refund]"
    assert settings["Provenance"] == "targets={send=[to]}"
    assert "keep=7" in settings["TrimHistory"]
    assert "ORCHID" not in out
