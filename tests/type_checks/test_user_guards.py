import re
import subprocess
import sys
from pathlib import Path

import pytest

from guardbus import ToolCall
from guardbus.testing import converse

from . import right

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def errors():
    """The (file, line, code) of each error, from one run of mypy over both files."""
    files = [HERE / "right.py", HERE / "wrong.py"]
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *files]
    done = subprocess.run(command, cwd=HERE.parent.parent, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    found = re.findall(r"(\w+\.py):(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    return {(name, int(line), code) for name, line, code in found}


def test_a_users_guards_pass_strict_type_checking(errors):
    assert {error for error in errors if error[0] != "wrong.py"} == set()


def test_each_mistake_is_caught_on_its_line(errors):
    lines = enumerate((HERE / "wrong.py").read_text(encoding="utf-8").splitlines(), start=1)
    marks = [(number, line.partition("# error:")[2].split()) for number, line in lines]
    expected = {("wrong.py", number, code) for number, codes in marks for code in codes}
    assert expected
    assert {error for error in errors if error[0] == "wrong.py"} == expected


def test_the_guards_that_type_check_also_run():
    script = [ToolCall("find", {"name": "x"}), "Seven."]
    seen = converse(right.bus, "Hi", script, tools=[right.find], stream=True)
    assert (seen.results[0].value, seen.chunks) == ("7", ["Seven."])
