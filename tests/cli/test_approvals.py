import json

import anyio
import pytest

from guardbus import ApprovalQueue, Ask, Bus, Tool, ToolCall
from guardbus.adapter import Paused, Turn
from guardbus.observers import read_audit
from guardbus_contract.support import hooked

from . import application

command = application.command

SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}, "why": {}}}


def queue(namespace=None):
    asks = hooked(before_tool=lambda call, run: Ask("large", "A large refund."))
    return Bus([asks], store="bus.db", approver=ApprovalQueue(), namespace=namespace)


def ask(session, namespace=None, why="late", **tags):
    async def pause():
        async with queue(namespace) as bus:
            turn = Turn(bus, session=session, tags=tags, can_pause=True)
            turn.require_tools([Tool("refund", "", SCHEMA)])
            with pytest.raises(Paused) as paused:
                await turn.tool(ToolCall("refund", {"amount": 400, "why": why}), None)
            return paused.value.request.id

    return anyio.run(pause)


def listed(command, *options):
    done = command("approvals", "bus.db", "--json", *options)
    return [request["id"] for request in json.loads(done.out)]


def test_it_lists_by_page_tag_session_and_namespace(command):
    a, b, c = ask("a", tier="gold"), ask("b"), ask("c", "acme", tier="gold")
    assert listed(command) == [a, b]
    assert listed(command, "list", "--tag", "tier=gold") == listed(command, "--limit", "1") == [a]
    assert listed(command, "--session", "b") == listed(command, "--after", a) == [b]
    assert listed(command, "--namespace", "acme") == [c]
    assert f"--after {a}" in command("approvals", "bus.db", "--limit", "1").err


def test_an_empty_list_points_to_the_namespaces(command):
    ask("a", "acme")
    assert "--namespace" in command("approvals", "bus.db").err


def test_it_shows_all_of_a_request_and_only_as_text(command):
    ask("a", why="x" * 500 + "\x1b[2J\u202e\x9b")
    out = command("approvals", "bus.db").out
    assert all(each in out for each in ('"amount": 400', "x" * 500, "large: A large refund."))
    assert out.replace("\n", "").isprintable()


def test_a_decision_is_made_once_and_can_be_looked_up(command):
    a, b, c = ask("a"), ask("b"), ask("c")
    edit = ["--by", "desk-4", "--args", '{"amount": 250}']
    assert command("approvals", "bus.db", "approve", a, *edit).status == 0
    assert command("approvals", "bus.db", "reject", b, "--note", "No receipt.").status == 0
    assert command("approvals", "bus.db", "withdraw", c, "--audit", "audit.jsonl").status == 0
    again = command("approvals", "bus.db", "reject", a)
    assert (again.status, "already approved" in again.err) == (2, True)
    shown = [json.loads(command("approvals", "bus.db", "show", i, "--json").out) for i in (a, b, c)]
    assert [(each["status"], each["decision"]) for each in shown] == [
        ("approved", {"approved": True, "by": "desk-4", "args": {"amount": 250}}),
        ("rejected", {"approved": False, "note": "No receipt."}),
        ("withdrawn", None),
    ]
    assert [record.code for record in read_audit("audit.jsonl")] == ["approval_withdrawn"]
    assert command("approvals", "bus.db").out == "No request waits.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bus.db", "approve", "nonsense"], "No request has this id"),
        (["bus.db", "approve", "ID", "--args", "250"], "JSON object"),
        (["bus.db", "approve", "ID", "--args", '{"amount": "lots"}'], "do not fit"),
        (["bus.db", "approve", "ID", "--namespace", "acme"], "namespace"),
        (["bus.db", "--session", ""], "empty"),
        (["bus.db", "--tag", "tier"], "NAME=VALUE"),
        (["bus.db", "--after", "nonsense"], "after="),
        (["typo.db"], "no such store"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(command, arguments, message):
    id = ask("a")
    done = command("approvals", *(id if each == "ID" else each for each in arguments))
    assert (done.status, message in done.err) == (2, True)
    assert listed(command) == [id]
