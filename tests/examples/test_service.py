"""The service example in a process of its own, over a real socket."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest

from guardbus.cli import main

APP = Path(__file__).parents[2] / "examples" / "service" / "app.py"
OPERATOR = {"authorization": "Bearer letmein"}


class Service:
    def __init__(self, client, folder):
        self.http, self.folder = client, folder

    def chat(self, text, customer, session=None, tenant="acme"):
        """The reply's chunks, and the data of the last event."""
        said = {"text": text, "session": session}
        response = self.http.post(f"/{tenant}/customers/{customer}/chat", json=said)
        assert response.headers["content-type"].startswith("text/event-stream")
        events = re.findall(r"event: (\w+)\ndata: (.*)\n\n", response.text)
        chunks = [json.loads(data) for name, data in events if name == "text"]
        return chunks, json.loads(events[-1][1])

    def operate(self, method, path, body=None, tenant="acme"):
        return self.http.request(method, f"/{tenant}/operator/{path}", json=body, headers=OPERATOR)

    def request_of(self, customer, tenant="acme"):
        waiting = self.operate("GET", "approvals", tenant=tenant).json()
        [request] = [each for each in waiting if each["tags"]["customer"] == customer]
        return request

    def paid(self, order, tenant="acme"):
        with closing(sqlite3.connect(self.folder / f"{tenant}.db")) as sql:
            rows = sql.execute("select amount from refunds where order_id = ?", (order,))
            return [amount for (amount,) in rows]


@contextmanager
def running(folder):
    command = [sys.executable, APP, "--port", "0", "--data", folder]
    environment = {**os.environ, "OPERATOR_TOKEN": "letmein"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield Service(client, folder)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with running(tmp_path_factory.mktemp("service")) as service:
        yield service


def test_a_reply_streams_and_the_mcp_tools_address_goes_nowhere(service):
    chunks, done = service.chat("Where is order 1? I am me@example.org.", "c-1")
    assert len(chunks) > 1
    assert "shipped" in "".join(chunks)
    assert "[EMAIL]" in "".join(chunks)
    history = service.http.get(f"/acme/customers/c-1/chat/{done['session']}").json()
    assert history[0] == {"role": "user", "text": "Where is order 1? I am [EMAIL]."}
    assert not any(b"@example.org" in file.read_bytes() for file in service.folder.iterdir())
    for other in ("acme/customers/c-2", "globex/customers/c-1", "initech/customers/c-1"):
        assert service.http.get(f"/{other}/chat/{done['session']}").status_code == 404


def test_an_approval_is_decided_after_a_restart_and_pays_once(tmp_path):
    with running(tmp_path) as service:
        _, done = service.chat("Refund $400 on order 2.", "c-2")
    with running(tmp_path) as service:
        request = service.request_of("c-2")
        assert (done["waits"], request["args"]) == (True, {"order": 2, "amount": 400})
        path, yes = f"approvals/{request['id']}", {"approved": True, "by": "desk-4"}
        assert service.operate("POST", path, yes, tenant="globex").status_code == 409
        assert service.operate("POST", path, {**yes, "args": {"amount": 1}}).status_code == 409
        assert service.operate("POST", path, {**yes, "arguments": {}}).status_code == 422
        assert service.paid(2) == []
        decided = service.operate("POST", path, {**yes, "args": {"order": 2, "amount": 250}})
        assert decided.json() == {"reply": "$250 was refunded on order 2."}
        assert service.operate("POST", path, yes).status_code == 409
        assert service.operate("POST", f"{path}/resume").status_code == 409
        assert service.paid(2) == [250]


def test_a_rejection_from_the_shell_reaches_the_customer_with_its_note(service):
    _, done = service.chat("Refund $300 on order 3.", "c-3")
    id, store = service.request_of("c-3")["id"], str(service.folder / "guardbus.db")
    assert main(["approvals", store, "--namespace=acme", "reject", id, "--note=No receipt."]) == 0
    assert service.operate("POST", f"approvals/{id}/resume").status_code == 200
    history = service.http.get(f"/acme/customers/c-3/chat/{done['session']}").json()
    assert (history[-1]["text"].endswith("No receipt."), service.paid(3)) == (True, [])


def test_tenants_have_their_own_allowances_and_an_operator_can_change_one(service):
    assert service.operate("PUT", "customers/c-4/limit", {"limit": "60"}).status_code == 200
    for tenant in ("acme", "acme", "globex", "globex"):
        service.chat("Refund $40 on order 4.", "c-4", tenant=tenant)
    assert (service.paid(4), service.paid(4, "globex")) == ([40], [40, 40])


def test_erasure_removes_the_conversation_and_its_request(service):
    _, done = service.chat("Refund $300 on order 5.", "c-5")
    id = service.request_of("c-5")["id"]
    assert service.operate("DELETE", "customers/c-5").json() == {"sessions": 1, "requests": 1}
    assert service.http.get(f"/acme/customers/c-5/chat/{done['session']}").status_code == 404
    assert service.operate("POST", f"approvals/{id}", {"approved": True, "by": "x"}).is_error
    assert service.paid(5) == []


def test_a_turn_outlives_a_reader_that_disconnects(service):
    said = {"text": "Refund $20 on order 6."}
    with service.http.stream("POST", "/acme/customers/c-6/chat", json=said) as response:
        line = next(line for line in response.iter_lines() if line.startswith("data: "))
    session = json.loads(line.removeprefix("data: "))
    service.chat("Thanks.", "c-6", session)  # it waits for the turn before it
    history = service.http.get(f"/acme/customers/c-6/chat/{session}").json()
    assert (history[1]["text"], service.paid(6)) == ("$20 was refunded on order 6.", [20])


@pytest.mark.parametrize("token", [None, "Bearer ", "Bearer letmeout"])
def test_every_operator_route_needs_the_token(service, token):
    paths = service.http.get("/openapi.json").json()["paths"]
    routes = [(m, path) for path, methods in paths.items() for m in methods if "operator" in path]
    headers = {"authorization": token.strip()} if token else {}
    assert len(routes) == 5
    for method, path in routes:
        url = path.format(tenant="acme", id="1", customer="c-1")
        assert service.http.request(method, url, headers=headers).status_code == 401
