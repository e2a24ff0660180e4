import json
import socket

import anyio
import pytest

from guardbus.cli import main
from guardbus_guards import SpendCap, ToolCalls
from tests.core.stores.fixtures import durable, postgres
from tests.guards.spend.desk import Desk, refund_cap

__all__ = ["durable", "postgres"]

REFUNDS = "refund.amount,per=customer,window=30d"


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "guardbus.db")


@pytest.fixture
def spend(capsys):
    def run(*arguments):
        code = main(["spend", *arguments])
        out, err = capsys.readouterr()
        assert (code == 0) == (err == "" or "has namespaces" in err)
        return json.loads(out) if "--json" in arguments else out + err

    return run


def desk_at(store):
    desk = Desk(refund_cap(per="customer", window="30d"), SpendCap(9, ToolCalls()), store=store)
    refund(desk, "420.50")
    return desk


def refund(desk, amount, customer="c-17", **options):
    return anyio.run(lambda: desk.refund(amount, customer=customer, **options))


def test_accounts_are_listed_as_a_table_or_as_json(durable, spend):
    refund(desk_at(durable), 5, "\x1b[2J")
    assert [line.split() for line in spend(durable).splitlines()] == [
        ["LEDGER", "FOR", "LIMIT", "USED", "HELD", "REMAINING"],
        [REFUNDS, "'\\x1b[2J'", "500", "5", "0", "495"],
        [REFUNDS, "c-17", "500", "420.5", "0", "79.5"],
        ["tool_calls", "-", "9", "2", "0", "7"],
    ]
    figures = {"limit": "500", "used": "420.5", "held": "0", "remaining": "79.5"}
    assert spend(durable, "--for", "c-17", "list", "--json") == [
        {"ledger": REFUNDS, "for": "c-17", **figures}
    ]


def test_adjust_and_reset_reach_a_running_cap_and_no_other_account(path, spend):
    desk = desk_at(path)
    assert spend(path, "adjust", "-20.50", "--for", "c-17", "--json")[0]["used"] == "400"
    assert [refund(desk, 101), refund(desk, 100)] == ["spend_cap", "ran"]
    spend(path, "reset", "--for", "c-17", "--ledger", REFUNDS)
    assert refund(desk, 500) == "ran"
    assert spend(path, "--ledger", "tool_calls", "--json")[0]["used"] == "3"


def test_a_limit_reaches_one_account_of_one_namespace_and_can_be_taken_back(durable, spend):
    def pay(desk, amount):
        return anyio.run(lambda: desk.refund(amount, tenant="eu/1", customer="c-17"))

    cap = refund_cap(per=("tenant", "customer"))
    acme, bolt = (Desk(cap, store=durable, namespace=name) for name in ("acme", "bolt"))
    assert [pay(acme, 420), pay(bolt, 420), spend(durable, "--json")] == ["ran", "ran", []]
    whose = ["--for", "eu/1", "--for", "c-17", "--json"]
    [row] = spend(durable, "--namespace", "acme", "set-limit", "900", *whose)
    assert (row["for"], row["limit"], row["remaining"]) == ("eu%2F1/c-17", "900", "480")
    assert [pay(acme, 420), pay(bolt, 420)] == ["ran", "spend_cap"]
    whose = ["--for", row["for"], "--namespace", "acme", "--json"]
    assert spend(durable, "set-limit", "none", *whose)[0]["limit"] == "500"
    assert pay(acme, 1) == "spend_cap"


def test_a_ledger_is_carried_to_its_new_name(path, spend):
    desk_at(path)
    [row] = spend(path, "carry", REFUNDS, f"{REFUNDS},name=refunds", "--json")
    assert (row["ledger"], row["limit"], row["used"]) == (f"{REFUNDS},name=refunds", "500", "420.5")
    renamed = Desk(refund_cap(per="customer", window="30d").using(name="refunds"), store=path)
    assert [refund(renamed, 80), refund(renamed, 79)] == ["spend_cap", "ran"]


def test_a_hold_can_be_seen_and_released_from_every_cap(path, spend):
    def operate():
        holds = spend(path, "holds", "--json")
        seen.extend(hold["amount"] for hold in holds)
        spend(path, "release", holds[0]["hold"])

    seen, desk = [], desk_at(path)
    refund(desk, 70, body=lambda: anyio.to_thread.run_sync(operate))
    assert seen == ["70", "1"]
    assert [row["used"] for row in spend(path, "--json")] == ["420.5", "1"]
    assert spend(path, "holds") == "Nothing to show.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reset"], "Choose a ledger"),
        (["reset", "--ledger", REFUNDS], "Choose an account"),
        (["reset", "--for", "c-71"], "no spending to reset"),
        (["reset", "--for", ""], "--for is empty"),
        (["adjust", "-1", "--for", ""], "--for is empty"),
        (["reset", "--ledger", "refund"], REFUNDS),
        (["reset", "--ledger", "tool_calls", "--for", "c-17"], "No such account"),
        (["adjust", "ten", "--for", "c-17"], "must be a number"),
        (["adjust", "-421", "--for", "c-17"], "only 420.5 is used"),
        (["release", "abc"], "no hold"),
        (["set-limit", "900"], "Choose a ledger"),
        (["set-limit", "900", "--ledger", REFUNDS], "Choose an account"),
        (["set-limit", "lots", "--for", "c-17"], "must be a number"),
        (["set-limit", "900", "--for", "c-17", "--namespace", "acme"], "No ledger has such"),
        (["carry", REFUNDS, f"{REFUNDS},name=x", "--for", "c-17"], "moves a whole ledger"),
        (["carry", "refund", "refunds"], "has no accounts"),
    ],
)
def test_an_unclear_or_wrong_order_is_refused_and_changes_nothing(path, spend, arguments, message):
    desk_at(path)
    before = spend(path)
    assert message in spend(path, *arguments)
    assert spend(path) == before


def test_a_mistyped_store_is_not_created(tmp_path, path, spend):
    assert "no such store" in spend(path)
    assert list(tmp_path.iterdir()) == []
    assert "outside its process" in spend(":memory:")


def test_an_empty_file_is_not_made_into_a_store(tmp_path, spend):
    (empty := tmp_path / "notes").touch()
    assert "no such store" in spend(str(empty))
    assert empty.read_bytes() == b""


def test_the_wrong_database_gets_no_tables(postgres, spend):
    url = postgres.new_store()
    for _ in range(2):
        assert "has no guardbus tables" in spend(url)


def test_a_subject_is_listed_only_where_it_has_an_account(path, spend):
    desk_at(path)
    assert spend(path, "--for", "c-71", "--json") == []
    spend(path, "adjust", "5", "--for", "c-71")
    assert [row["used"] for row in spend(path, "--for", "c-71", "--json")] == ["5"]


def test_an_unreachable_server_is_a_one_line_error(spend):
    pytest.importorskip("psycopg")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        message = spend(f"postgresql://me:hunter2@127.0.0.1:{unheard.getsockname()[1]}/db")
    assert "Cannot reach the store" in message
    assert "hunter2" not in message
    assert message.count("\n") == 1
