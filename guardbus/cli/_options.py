"""The options and checks that several commands share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from guardbus import ConfigError, Store
from guardbus.stores._views import keys_after


def tag(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, such as tenant=acme")
    return name, value


def name(text: str) -> str:
    if not text:  # as from an unset shell variable, which must not select everything
        raise argparse.ArgumentTypeError(
            "the value is empty. Give a value, or leave the option out"
        )
    return text


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, such as 500")
    return int(text)


def moment(text: str) -> float:
    """Convert an ISO 8601 date or time to Unix time. A time with no zone is in UTC."""
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        example = "2026-12-01 or 2026-12-01T09:30+01:00"
        raise argparse.ArgumentTypeError(f"{text!r} is not a time, such as {example}") from None
    return given.replace(tzinfo=given.tzinfo or UTC).timestamp()


def check_page(page: str, inputs: Sequence[str], kind: str) -> None:
    """Refuse a bad `--html` before the work begins. `kind` is a noun for one of the `inputs`."""
    from guardbus._formats.files import check_output, is_same_file

    for file in inputs:
        if is_same_file(page, file):
            raise ConfigError(f"--html would overwrite {file}. Name another file: report.html.")
    if Path(page).suffix in (".jsonl", ".gz"):
        raise ConfigError(f"--html takes the page to write, and {page} looks like {kind}.")
    check_output(page, suffix=".html", mark="<html")


async def hint_at_namespaces(store: Store, namespace: str | None) -> None:
    """Explain an empty listing, since the entries may be in a namespace."""
    if namespace is None and await keys_after(store, "namespace/", "", 1):
        print("guardbus: this store has namespaces. Name one with --namespace.", file=sys.stderr)
