import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from guardbus import Denied
from guardbus.cli import main
from guardbus_guards import Aiceberg
from guardbus_guards.aiceberg.standin import StandIn
from tests.guards.aiceberg.conftest import clean_env  # noqa: F401
from tests.guards.aiceberg.support import ask

pytestmark = pytest.mark.usefixtures("clean_env")


@pytest.fixture
def check(capsys):
    """Runs the check against a stand-in. Gives its exit code, and each field's fit."""

    def check(standin, *arguments, key="stand-in-key"):
        with standin:
            Path(".env").write_text(
                f"AICEBERG_API_URL={standin.url}\nAICEBERG_API_KEY={key}\nPROFILE_ID=p\n"
            )
            code = main(["aiceberg", "check", *arguments])
        out = capsys.readouterr().out
        assert key not in out
        assert "\x1b" not in out
        rows = [line for line in out.splitlines() if line.startswith(("open", "close"))]
        return code, {" ".join(row[:28].split()): " ".join(row[28:].split()) for row in rows}

    return check


def test_the_check_sends_one_event_and_reports_each_field(check):
    standin = StandIn(extra={"tokens": 3})
    code, fields = check(standin)
    assert code == 0
    [event] = standin.events
    assert (len(event.outputs), event.forward_to_llm) == (1, False)
    assert fields["open event_result"] == fields["close event_result"] == "ok passed"
    assert fields["open input_signal_result"] == fields["close output_signal_result"] == "ok none"
    assert fields["open other fields"] == "note ignored: 'tokens'"


@pytest.mark.parametrize(
    ("switches", "code", "field", "report"),
    [
        ({"signals": "absent"}, 0, "open input_signal_result", "ok absent"),
        ({"close_without_id": True}, 0, "close event_id", "ok absent"),
        ({"close_needs_input": True}, 0, "close status", "ok HTTP 200"),
        ({"open_without_id": True}, 0, "open event_id", "note absent"),
        ({"block": ["France"]}, 0, "open event_result", "note blocked"),
        ({"fault": "no_verdict"}, 1, "open event_result", "differs absent"),
        ({"extra": {"event_result": "\x1b[2Jok"}}, 1, "open event_result", "differs '\\x1b"),
        ({"extra": {"input_signal_result": "log"}}, 1, "open input_signal_result", "differs 'log'"),
        ({"fault": "error_body"}, 1, "open body", "differs"),
        ({"fault": "not_json"}, 1, "open body", "differs"),
        ({"faults": [None, 500]}, 1, "close status", "differs Aiceberg answered HTTP 500"),
        ({"fault": "drop"}, 1, "open connection", "differs"),
    ],
)
def test_the_check_names_the_field_that_differs(check, switches, code, field, report):
    exit_code, fields = check(StandIn(**switches))
    assert exit_code == code
    assert fields[field].startswith(report)


def test_the_check_explains_a_refused_key_and_a_silent_service(check):
    assert "15 minutes" in check(StandIn(), key="not-yet-valid")[1]["open status"]
    assert check(StandIn(fault="hang"), "--timeout", "0.1") == (
        1,
        {"open connection": "differs No answer within 0.1 s."},
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check"], "AICEBERG_API_URL"),
        (["check", "--env-file", "prod.env"], "prod.env"),
        (["standin", "--fault", "explode"], "hang, drop"),
        (["standin", "--port", "70000"], "port 70000"),
        (["standin", "--event-type", "tool"], "agt_tool"),
    ],
)
def test_a_bad_set_up_gets_one_line(capsys, arguments, message):
    assert main(["aiceberg", *arguments]) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_standin_starts_with_one_command_and_prints_a_working_dotenv():
    command = [sys.executable, "-m", "guardbus", "aiceberg", "standin", "--block", "forbidden"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = "".join(process.stdout.readline() for _ in range(4))
            Path(".env").write_text(printed)
            anyio.run(ask, Aiceberg.from_env())
            with pytest.raises(Denied):
                anyio.run(ask, Aiceberg.from_env(), "forbidden")
        finally:
            process.terminate()
    assert "not Aiceberg" in printed


@pytest.mark.parametrize(
    ("fault", "conclusion"),
    [(401, "did not go through"), ("drop", "did not go through"), ("no_verdict", "do not fit")],
)
def test_the_check_tells_a_refusal_from_a_reply_that_does_not_fit(capsys, fault, conclusion):
    with StandIn(fault=fault) as standin:
        Path(".env").write_text(
            f"AICEBERG_API_URL={standin.url}\nAICEBERG_API_KEY={standin.api_key}\nPROFILE_ID=p"
        )
        assert main(["aiceberg", "check"]) == 1
    assert conclusion in capsys.readouterr().out
