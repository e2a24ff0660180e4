"""The options that several commands take."""

from __future__ import annotations

import argparse
import sys
from datetime import UTC, datetime

from guardbus import Store
from guardbus.stores._views import keys_after


def tag(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, such as tenant=acme")
    return name, value


def name(text: str) -> str:
    if not text:  # as from an unset shell variable, which would choose everything
        raise argparse.ArgumentTypeError("it is empty. Give a value, or leave the option out")
    return text


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, such as 500")
    return int(text)


def moment(text: str) -> float:
    """A date or time in ISO 8601 as Unix time. One with no zone is in UTC, as the output is."""
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        example = "2026-12-01 or 2026-12-01T09:30+01:00"
        raise argparse.ArgumentTypeError(f"{text!r} is not a time, such as {example}") from None
    return given.replace(tzinfo=given.tzinfo or UTC).timestamp()


async def hint_at_namespaces(store: Store, namespace: str | None) -> None:
    """For an empty listing, which would otherwise pass for an all-clear."""
    if namespace is None and await keys_after(store, "namespace/", "", 1):
        print("guardbus: this store has namespaces. Name one with --namespace.", file=sys.stderr)
