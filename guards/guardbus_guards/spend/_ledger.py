"""A ledger: the accounts of one cap, each under its own key, `spend/<ledger>|<subject>`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote

from guardbus import ConfigError

from ._holds import LONGEST_CALL
from ._windows import Window, parse_window

PREFIX = "spend/"


@dataclass(frozen=True, slots=True)
class Ledger:
    """A ledger's identity. `name` is part of the stored keys, so its format must not change."""

    name: str
    meter: str
    per: tuple[str, ...]
    window: Window | None
    shadow: bool

    @classmethod
    def of(
        cls, meter: str, per: tuple[str, ...], window: Window | None, name: str | None, shadow: bool
    ) -> Self:
        parts = [_quote(meter)]
        parts += [f"per={'+'.join(map(_quote, per))}"] if per else []
        parts += [f"window={_quote(window)}"] if window else []
        parts += [f"name={_quote(name)}"] if name else []
        return cls(",".join(parts + ["shadow"] * shadow), meter, per, window, shadow)

    @classmethod
    def named(cls, name: str, *, shadow: bool = False) -> Self:
        """Parse a ledger's name. With `shadow`, return the ledger of the cap in shadow mode."""
        meter, *rest = str(name).split(",")
        parts = dict(part.partition("=")[::2] for part in rest)
        per = tuple(map(unquote, parts["per"].split("+"))) if "per" in parts else ()
        window = parse_window(unquote(parts["window"]) if "window" in parts else None)
        options = unquote(meter), per, window, unquote(parts.get("name", ""))
        if not meter or cls.of(*options, "shadow" in parts).name != name:
            raise ConfigError(
                f"{name!r} is not a ledger's name. Write it as `guardbus spend STORE` lists it, "
                "as in refund.amount,per=customer,window=30d,name=refunds."
            )
        return cls.of(*options, shadow or "shadow" in parts)

    def key(self, subject: str) -> str:
        return f"{PREFIX}{self.name}|{subject}"

    def meter_prefix(self) -> str:
        """A prefix of the keys of all this meter's ledgers. Other meters' keys may match too."""
        return PREFIX + _quote(self.meter)

    def lifetime(self, start: int) -> float | None:
        """The seconds that a key must last, for a hold made at `start` and the charge after it."""
        if self.window is None:
            return None
        return (self.window.lapses(start + LONGEST_CALL) - start) / 1000


def split_key(key: str) -> tuple[str, str]:
    """The ledger's name and the subject."""
    name, _, subject = key.removeprefix(PREFIX).partition("|")
    return name, subject


def subject_of(values: Sequence[str]) -> str:
    """One value as it is, and several joined by `/`, so that no two combinations are alike."""
    if len(values) == 1:
        return values[0]
    return "/".join([value.replace("%", "%25").replace("/", "%2F") for value in values])


def _quote(part: object) -> str:
    return quote(str(part), safe=" /:()")
