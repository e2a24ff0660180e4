"""The limits on reading a value, and the errors for one that cannot be checked or rewritten."""

from __future__ import annotations

MAX_DEPTH = 100
MAX_ITEMS = 5_000_000


class Refused(RuntimeError):
    """A value cannot be read in full, or cannot take a rewrite. The event is denied with `code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def too_deep() -> Refused:
    return Refused("too_deep", f"This is nested over {MAX_DEPTH} deep, and cannot be checked.")


def too_large() -> Refused:
    return Refused("too_large", f"This holds over {MAX_ITEMS:,} values, and cannot be checked.")


def not_rewritable(value: object) -> Refused:
    return Refused(
        "cannot_rewrite",
        f"A guard changed text in a value of the type {type(value).__name__}, which cannot hold "
        "the change. Use plain data, such as a dict or a string, in its place.",
    )
