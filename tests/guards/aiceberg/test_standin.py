import json
import re
import socket
from http.client import HTTPResponse

import httpx2
import pytest

from guardbus import ConfigError
from guardbus_guards.aiceberg.standin import StandIn

TOOL_CALL = {"tool_name": "t", "tool_args": {}, "tool_call_id": "c"}


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(trust_env=False) as client:
        yield client


@pytest.fixture
def post(standin, http):
    def post(headers=None, **fields):
        body = {k: v for k, v in {"profile_id": "p", **fields}.items() if v is not ...}
        headers = {"Authorization": standin.api_key, **(headers or {})}
        return http.post(f"{standin.url}/eap/v1/event", json=body, headers=headers)

    return post


def test_an_event_gets_a_ulid_and_the_documented_defaults(standin, post):
    reply = post(input="hello").json()
    assert re.fullmatch(r"[0-9A-HJKMNP-TV-Z]{26}", reply["event_id"])
    assert (reply["event_result"], reply["input_signal_result"]) == ("passed", "none")
    [event] = standin.events
    assert (event.type, event.forward_to_llm, event.outputs) == ("user_llm", True, [])


def test_each_input_is_a_new_event_and_an_output_joins_its_own(standin, post):
    first, second = (post(input="same").json()["event_id"] for _ in range(2))
    post(event_id=second, output="answer")
    post(input="both", output="at once")
    assert [event.outputs for event in standin.events] == [[], ["answer"], ["at once"]]
    assert first != second


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"input": "x", "headers": {"Authorization": "Bearer stand-in-key"}}, 401),
        ({"input": "x", "headers": {"Content-Type": "text/plain"}}, 400),
        ({"input": "x", "profile_id": ...}, 400),
        ({"input": "x", "use_case_id": "u", "event_type": "user_agt"}, 400),
        ({"input": "x", "profile_id": ..., "use_case_id": "u"}, 400),
        ({"input": "x", "event_type": "agent_tool"}, 400),
        ({"input": "x", "session_id": None}, 400),
        ({}, 400),
        ({"input": ""}, 400),
        ({"output": "x"}, 400),
        ({"output": "x", "event_id": "unknown"}, 404),
        ({"event_type": "agt_tool", "input": TOOL_CALL}, 400),
        ({"event_type": "agt_tool", "input": str(TOOL_CALL)}, 400),
        ({"event_type": "agt_tool", "input": json.dumps({**TOOL_CALL, "tool_args": "{}"})}, 400),
        ({"event_type": "agt_tool", "input": '{"tool_name": "t", "tool_args": {}}'}, 400),
    ],
)
def test_an_invalid_request_is_refused_and_stores_nothing(standin, post, fields, status):
    response = post(**fields)
    assert (response.status_code, set(response.json())) == (status, {"error", "details"})
    assert standin.events == []


def test_a_close_of_another_type_is_refused(post):
    event_id = post(input="x", event_type="user_agt").json()["event_id"]
    assert post(event_id=event_id, output="y", event_type="agt_llm").status_code == 400


def test_a_session_closes_after_a_day_without_input(standin, post):
    statuses = []
    for hours in (0, 23, 46, 70):
        standin.clock = lambda hours=hours: hours * 3600
        statuses.append(post(input="x", session_id="s").status_code)
    assert statuses == [200, 200, 200, 400]


@pytest.mark.parametrize(
    ("switches", "text", "result", "signal"),
    [
        ({}, "FORBIDDEN", "blocked", "block"),
        ({"block_word": "rejected"}, "forbidden", "rejected", "block"),
        ({}, "dubious", "flagged", "none"),
        ({}, "private", "flagged", "modify"),
        ({"signals": "null"}, "forbidden", "blocked", None),
        ({"signals": "absent"}, "forbidden", "blocked", "absent"),
    ],
)
def test_verdicts_come_with_status_200(standin, post, switches, text, result, signal):
    for name, value in switches.items():
        setattr(standin, name, value)
    response = post(input=text)
    assert (response.status_code, response.json()["event_result"]) == (200, result)
    assert response.json().get("input_signal_result", "absent") == signal


@pytest.mark.parametrize(
    ("switch", "text", "statuses"),
    [
        ("close_needs_input", "x", [400, 400]),
        ("refuse_close_after_block", "forbidden", [400, 400]),
        ("refuse_second_close", "x", [200, 400]),
    ],
)
def test_closes_can_be_refused(standin, post, switch, text, statuses):
    setattr(standin, switch, True)
    event_id = post(input=text).json()["event_id"]
    assert [post(event_id=event_id, output="y").status_code for _ in statuses] == statuses


def test_a_closing_reply_can_lack_its_id(standin, post):
    standin.close_without_id = True
    assert "event_id" not in post(event_id=post(input="x").json()["event_id"], output="y").json()


def test_queued_faults_come_before_the_standing_one(standin, post):
    standin.faults, standin.fault = [429, None], 500
    assert [post(input="x").status_code for _ in range(4)] == [429, 200, 500, 500]


def test_a_dropped_connection_has_stored_its_event(standin, post):
    standin.fault = "drop"
    with pytest.raises(httpx2.RemoteProtocolError):
        post(input="x")
    assert len(standin.events) == 1


def test_leaving_the_block_frees_the_port_and_cuts_its_clients_off():
    with StandIn() as standin:
        client = socket.create_connection(("127.0.0.1", standin.port), timeout=5)
        client.sendall(b"POST / HTTP/1.1\r\nContent-Length: 0\r\n\r\n")
        reply = HTTPResponse(client)
        reply.begin()
        assert (reply.status, b"/eap/v1/event" in reply.read()) == (404, True)
    with client:
        assert client.recv(1) == b""
    with StandIn(port=standin.port) as again:
        assert again.url == standin.url


def test_a_bad_set_up_names_the_fix(standin):
    with pytest.raises(ConfigError, match="Choose another"), StandIn(port=standin.port):
        pass
    with pytest.raises(ConfigError, match="hang, drop"):
        StandIn(fault="explode")
    with pytest.raises(ConfigError, match="list of phrases"):
        StandIn(block="forbidden")
    with pytest.raises(ConfigError, match="Start it"):
        _ = StandIn().url
    with pytest.raises(AttributeError):
        standin.dealy = 1


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("block", "forbidden"),
        ("flag", [""]),
        ("modify", None),
        ("event_types", "agt_tool"),
        ("signals", "none"),
        ("fault", "hnag"),
        ("fault", "503"),
        ("faults", 503),
        ("faults", (503,)),
        ("delay", -1),
        ("delay", "0.2"),
        ("port", "8750"),
    ],
)
def test_a_bad_option_is_refused_at_the_start_and_when_it_is_changed(option, value):
    with pytest.raises(ConfigError, match=f"{option} cannot be"):
        StandIn(**{option: value})
    with pytest.raises(ConfigError, match=f"{option} cannot be"):
        setattr(StandIn(), option, value)
