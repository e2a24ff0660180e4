"""`guardbus approvals`: list and decide the requests that an `ApprovalQueue` keeps."""

from __future__ import annotations

import argparse
import json
import sys
from datetime import UTC, datetime
from typing import Any

import anyio

from guardbus import ApprovalRequest, Bus, ConfigError, Guard, Run
from guardbus._types.printable import printable
from guardbus.stores._open import open_existing

from . import _options

_DEFAULTS: dict[str, Any] = {"tag": [], "limit": 100, "json": False}
_DEFAULTS |= dict.fromkeys(("namespace", "audit", "session", "after", "id", "by", "args", "note"))


def register(subparsers: argparse._SubParsersAction[Any]) -> None:
    # Suppressed defaults let an option stand before or after the action.
    common, listing = (
        argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS) for _ in "12"
    )
    common.add_argument("--namespace", type=_options.name, help="the namespace of the bus")
    common.add_argument(
        "--audit", metavar="FILE", help="record withdrawals and expiries in this audit file"
    )
    common.add_argument("--json", action="store_true", help="print JSON")
    option = listing.add_argument
    option(
        "--tag",
        type=_options.tag,
        action="append",
        metavar="NAME=VALUE",
        help="only requests with this tag",
    )
    option("--session", type=_options.name, metavar="ID", help="only requests of this session")
    option(
        "--limit", type=_options.count, metavar="N", help="list at most N requests; default: 100"
    )
    option("--after", metavar="ID", help="start after this request, for the next page")

    summary = "list and decide the requests that wait for approval"
    parser = subparsers.add_parser(
        "approvals", parents=[common, listing], help=summary, description=summary
    )
    parser.add_argument("store", metavar="STORE", help="a SQLite file or a postgresql:// URL")
    parser.set_defaults(handler=_handle, action="list")
    actions = parser.add_subparsers(metavar="ACTION")

    def add(name: str, text: str, *more: argparse.ArgumentParser) -> Any:
        command = actions.add_parser(name, parents=[common, *more], help=text, description=text)
        command.set_defaults(action=name)
        if name != "list":
            command.add_argument("id", metavar="ID")
        if name not in ("list", "show"):
            command.add_argument("--by", metavar="NAME", help="the name to record for this action")
        return command.add_argument

    add("list", "show the requests that wait, oldest first (the default)", listing)
    add("show", "show one request, whatever its status")
    add("approve", "approve a request")(
        "--args", type=_object, help="replace all the arguments of the call, as JSON"
    )
    add("reject", "reject a request")(
        "--note", metavar="TEXT", help="a reason that the model reads"
    )
    add("withdraw", "cancel a request, even if it has been approved")


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(
            "the value must be a JSON object, such as '{\"amount\": 250}'"
        )
    return value


class _Idle(Guard):
    """A placeholder, since a bus needs at least one guard. It is never called."""

    def on_start(self, run: Run, /) -> None:
        return None


def _handle(args: argparse.Namespace) -> int:
    from guardbus.observers import AuditFile

    args = argparse.Namespace(**_DEFAULTS | vars(args))
    try:
        store = open_existing(args.store)
        observers = [AuditFile(args.audit)] if args.audit else []
        bus = Bus([_Idle()], store=store, namespace=args.namespace, observers=observers)
        if not (requests := anyio.run(_act, bus, args)):
            anyio.run(_options.hint_at_namespaces, store, args.namespace)
    except OSError as error:
        raise ConfigError(f"Cannot reach the store: {error}") from error
    rows = list(map(_fields, requests))
    if args.json:
        print(json.dumps(rows if args.action == "list" else rows[0], indent=2))
    else:
        print("\n\n".join(map(_described, rows)) or "No request waits.")
    if args.action == "list" and len(rows) == args.limit:
        print(f"guardbus: there may be more. Add --after {rows[-1]['id']}", file=sys.stderr)
    return 0


async def _act(bus: Bus, args: argparse.Namespace) -> list[ApprovalRequest]:
    approvals = bus.approvals
    if args.action == "list":
        page = {"session": args.session, "limit": args.limit, "after": args.after}
        return await approvals.pending(tags=dict(args.tag), **page)
    if args.action == "show":
        return [await approvals.get(args.id)]
    if args.action == "withdraw":
        return [await approvals.withdraw(args.id, by=args.by)]
    answer = {"by": args.by, "args": args.args, "note": args.note}
    return [await approvals.decide(args.id, args.action == "approve", **answer)]


def _fields(request: ApprovalRequest) -> dict[str, Any]:
    return {
        "id": request.id,
        "status": request.status,
        "tool": request.call.name,
        "args": request.call.args,
        "reasons": [{"code": ask.code, "message": ask.message} for ask in request.reasons],
        "session": request.session_id,
        "tags": request.tags,
        "created_at": _clock(request.created_at),
        "expires_at": _clock(request.expires_at),
        "decision": request.decision and request.decision.to_dict(),
    }


def _clock(time: float | None) -> str:
    return datetime.fromtimestamp(time or 0, UTC).isoformat(timespec="seconds")


def _described(fields: dict[str, Any]) -> str:
    """Nothing is shortened, since the approver must see all that will run."""
    reasons = "; ".join(": ".join(filter(None, ask.values())) for ask in fields["reasons"])
    lines = []
    for name, value in {**fields, "reasons": reasons}.items():
        if value:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            lines.append(f"{name.removesuffix('_at'):<9}{printable(text)}")
    return "\n".join(lines)
