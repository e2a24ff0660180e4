"""The guards, tools and helpers that the contract tests share."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from guardbus import Deny, Guard, Rewrite, Run
from guardbus_contract.driver import Driver
from guardbus_contract.model import Entry
from guardbus_contract.model import is_paired as is_paired

SECRET = "PLAN-ORCHID"
NO = Deny("not_allowed", "That is not allowed.")


def hooked(name: str = "hooked", **hooks: Callable[..., Any]) -> Guard:
    """A guard whose hooks are the given functions."""
    kind: type[Guard] = type(name, (Guard,), {k: staticmethod(call) for k, call in hooks.items()})
    return kind()


def blocks_secret(event: Any, run: Run) -> Deny | None:
    return NO if any(SECRET in text for text in event.texts()) else None


def redacts_secret(event: Any, run: Run) -> Rewrite:
    return Rewrite(event.map_text(lambda text: text.replace(SECRET, "[X]")))


def allows(*arguments: object) -> None:
    return None


def crashes(*arguments: object) -> NoReturn:
    raise KeyError(SECRET)


class Tools:
    """Tools that note each time that their body is entered."""

    def __init__(self) -> None:
        self.ran: list[tuple[Any, ...]] = []
        ran = self.ran

        async def lookup(query: str) -> str:
            """Look something up."""
            ran.append(("lookup", query))
            return f"found {query}"

        async def refund(amount: int) -> str:
            """Pay a refund."""
            ran.append(("refund", amount))
            return f"refunded {amount}"

        async def dossier() -> str:
            """Read the dossier."""
            ran.append(("dossier",))
            return f"it is called {SECRET}"

        async def broken() -> str:
            """Fail."""
            ran.append(("broken",))
            raise RuntimeError("out of order")

        self.all = [lookup, refund, dossier, broken]


def texts(entries: Sequence[Entry], kind: str) -> list[str]:
    return [entry.text for entry in entries if entry.kind == kind]


def error_codes(entries: Sequence[Entry]) -> list[str]:
    results = [text for text in texts(entries, "result") if text.startswith('{"error"')]
    return [json.loads(text)["error"]["code"] for text in results]


def flows(host: Driver) -> bool:
    return "incremental" in host.supports
