import json
from collections import Counter

from guardbus import Deny, Guard, Rewrite

SECRET = "PLAN-ORCHID"
NO = Deny("not_allowed", "That is not allowed.")


def hooked(name="hooked", **hooks):
    """A guard whose hooks are the given functions."""
    return type(name, (Guard,), {hook: staticmethod(call) for hook, call in hooks.items()})()


def blocks_secret(event, run):
    return NO if any(SECRET in text for text in event.texts()) else None


def redacts_secret(event, run):
    return Rewrite(event.map_text(lambda text: text.replace(SECRET, "[X]")))


def allows(*arguments):
    return None


def crashes(*arguments):
    raise KeyError(SECRET)


class Tools:
    """Tools that note each time that their body is entered."""

    def __init__(self):
        ran = self.ran = []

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


def texts(entries, kind):
    return [entry.text for entry in entries if entry.kind == kind]


def error_codes(entries):
    results = [text for text in texts(entries, "result") if text.startswith('{"error"')]
    return [json.loads(text)["error"]["code"] for text in results]


def is_paired(entries):
    calls = Counter(entry.call_id for entry in entries if entry.kind == "call")
    return calls == Counter(entry.call_id for entry in entries if entry.kind == "result")
