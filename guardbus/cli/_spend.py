"""`guardbus spend`: see and correct what the caps have counted."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import anyio

from guardbus import ConfigError, Store
from guardbus.stores._open import open_existing
from guardbus.stores._views import in_namespace

from . import _options

if TYPE_CHECKING:
    from guardbus_guards.spend import Account

Row = dict[str, str | None]


def register(subparsers: argparse._SubParsersAction[Any]) -> None:
    # Suppressed defaults let an option stand before or after the action.
    options = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    options.add_argument(
        "--ledger", metavar="NAME", help="only this ledger; `list` shows the names"
    )
    options.add_argument(
        "--for",
        dest="subject",
        action="append",
        help="only the account of this tag value or session id; repeat for each name in per=",
    )
    options.add_argument("--namespace", type=_options.name, help="the namespace of the bus")
    options.add_argument("--json", action="store_true", help="print JSON instead of a table")

    summary = "list and correct what the spend caps have counted, and set limits"
    parser = subparsers.add_parser("spend", parents=[options], help=summary, description=summary)
    parser.add_argument("store", metavar="STORE", help="a SQLite file or a postgresql:// URL")
    parser.set_defaults(handler=_handle, action=_list)
    actions = parser.add_subparsers(metavar="ACTION")

    def add(name: str, action: Any, text: str) -> Any:
        command = actions.add_parser(name, parents=[options], help=text, description=text)
        command.set_defaults(action=action)
        return command

    add("list", _list, "show what is used, held and remaining (the default)")
    add("holds", _holds, "show the amounts set aside for calls that are running or have crashed")
    add("release", _release, "remove the hold of a call that cost nothing").add_argument(
        "hold", help="its id, from `holds`"
    )
    add("adjust", _adjust, "charge an amount to one account").add_argument(
        "amount", help="negative for a credit"
    )
    add("reset", _reset, "clear the spending and the holds of one account")
    add("set-limit", _set_limit, "give one account a limit of its own").add_argument(
        "limit", help="an amount, or `none` for the limit in the code"
    )
    carry = add("carry", _carry, "move a ledger's accounts to its new name")
    carry.add_argument("old", help="the ledger's old name, as it is listed")
    carry.add_argument("new", help="its new name")


def _handle(args: argparse.Namespace) -> int:
    unset = dict.fromkeys(("ledger", "subject", "namespace", "json"))
    args = argparse.Namespace(**unset | vars(args))
    if "" in (args.subject or ()):  # An unset shell variable must not select every account.
        raise ConfigError("--for is empty. Give a value, or leave it out for a shared ledger.")
    try:
        store = open_existing(args.store)
        if not (rows := anyio.run(args.action, in_namespace(store, args.namespace), args)):
            anyio.run(_options.hint_at_namespaces, store, args.namespace)
    except OSError as error:
        raise ConfigError(f"Cannot reach the store: {error}") from error
    print(json.dumps(rows, indent=2) if args.json else _table(rows))
    return 0


async def _list(store: Store, args: argparse.Namespace) -> list[Row]:
    rows = [await _summary(account) for account in await _select(store, args)]
    return [row for row in rows if (row["limit"], row["used"]) != (None, "0")]  # Never opened.


async def _holds(store: Store, args: argparse.Namespace) -> list[Row]:
    return [
        {
            "ledger": account.ledger,
            "for": account.subject or None,
            "hold": hold.id,
            "amount": _number(hold.amount),
            "made": hold.made.isoformat(),
        }
        for account in await _select(store, args)
        for hold in (await account.balance()).holds
    ]


async def _release(store: Store, args: argparse.Namespace) -> list[Row]:
    rows = []
    for account in await _select(store, args):  # One call has a hold in each cap that counts it.
        if any(hold.id == args.hold for hold in (await account.balance()).holds):
            await account.release(args.hold)
            rows.append(await _summary(account))
    if not rows:
        raise ConfigError(f"There is no hold {args.hold!r}. The action `holds` lists them.")
    return rows


async def _adjust(store: Store, args: argparse.Namespace) -> list[Row]:
    account = await _select_one(store, args)
    await account.adjust(args.amount)
    return [await _summary(account)]


async def _reset(store: Store, args: argparse.Namespace) -> list[Row]:
    account = await _select_one(store, args)
    balance = await account.balance()
    if not (balance.used or balance.holds):
        raise ConfigError("That account has no spending to reset. Check the spelling of --for.")
    await account.reset()
    return [await _summary(account)]


async def _set_limit(store: Store, args: argparse.Namespace) -> list[Row]:
    account = await _select_one(store, args)
    await account.set_limit(None if args.limit.lower() == "none" else args.limit)
    return [await _summary(account)]


async def _carry(store: Store, args: argparse.Namespace) -> list[Row]:
    from guardbus_guards.spend import carry_over

    if args.subject or args.ledger:
        raise ConfigError("carry moves a whole ledger. Leave out --for and --ledger.")
    return [await _summary(account) for account in await carry_over(store, args.old, args.new)]


async def _select(store: Store, args: argparse.Namespace) -> list[Account]:
    from guardbus_guards.spend import accounts

    found = await accounts(store, subject=args.subject and tuple(args.subject))
    if args.ledger is None:
        return found
    if chosen := [account for account in found if account.ledger == args.ledger]:
        return chosen
    raise ConfigError(f"No such account in {args.ledger!r}. Ledgers that fit: {_names(found)}.")


async def _select_one(store: Store, args: argparse.Namespace) -> Account:
    found = await _select(store, args)
    if not found:
        raise ConfigError("No ledger has such an account. The action `list` shows the accounts.")
    if len({account.ledger for account in found}) > 1:
        raise ConfigError(f"Choose a ledger with --ledger: {_names(found)}.")
    if args.subject is None and found[0].subject:
        raise ConfigError("Choose an account with --for.")
    return found[0]


def _names(found: Sequence[Account]) -> str:
    return ", ".join(map(repr, sorted({account.ledger for account in found}))) or "none"


async def _summary(account: Account) -> Row:
    balance = await account.balance()
    figures = {name: getattr(balance, name) for name in ("limit", "used", "held", "remaining")}
    numbers = {name: _number(figure) for name, figure in figures.items()}
    return {"ledger": account.ledger, "for": account.subject or None, **numbers}


def _number(amount: Decimal | None) -> str | None:
    return None if amount is None else format(amount, "f")


def _table(rows: Sequence[Row]) -> str:
    if not rows:
        return "Nothing to show."
    lines = [[name.upper() for name in rows[0]], *([*map(_cell, row.values())] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _cell(text: str | None) -> str:
    if text is None:
        return "-"
    return text if text.isprintable() else ascii(text)  # A tag must not control the terminal.
