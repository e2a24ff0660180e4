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
