"""How long a charge counts. A window maps the time of a charge to the time when it lapses.

Times are whole Unix milliseconds.
"""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TypeAlias

from guardbus import ConfigError

_BUCKETS = 30
_UNITS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_SHORTEST, _LONGEST = 0.001, 100 * 366 * 86400


@dataclass(frozen=True, slots=True)
class Rolling:
    """A rolling window. Charges close in time share a bucket, which lapses with its last charge."""

    length: int

    def lapses(self, charged: int) -> int:
        width = -(-self.length // _BUCKETS)
        return (charged // width + 1) * width + self.length

    def __str__(self) -> str:
        """One spelling per length, since it is part of a ledger's name."""
        seconds = self.length / 1000
        unit = next((unit for unit in "dhm" if seconds % _UNITS[unit] == 0), "s")
        return f"{seconds / _UNITS[unit]:.15g}{unit}"


@dataclass(frozen=True, slots=True)
class Calendar:
    period: str
    zone: tzinfo

    def lapses(self, charged: int) -> int:
        day = datetime.fromtimestamp(charged // 1000, self.zone).date()
        if self.period == "day":
            day += timedelta(days=1)
        else:
            day = (day.replace(day=1) + timedelta(days=31)).replace(day=1)
        return int(datetime(day.year, day.month, day.day, tzinfo=self.zone).timestamp()) * 1000

    def __str__(self) -> str:
        return self.period if self.zone is UTC else f"{self.period} {self.zone}"


Window: TypeAlias = Rolling | Calendar


def parse_window(window: object) -> Window | None:
    if window is None:
        return None
    if isinstance(window, str) and (match := re.fullmatch(r"(day|month)(?: (\S+))?", window)):
        return Calendar(match[1], _zone(match[2]))
    if _SHORTEST <= (seconds := _seconds(window)) <= _LONGEST:
        return Rolling(round(seconds * 1000))
    raise ConfigError(
        f'window={window!r} is not a window. Use a duration such as "30d", "12h", "15m" '
        '(minutes) or a number of seconds; "day" or "month" for the calendar; or None for ever.'
    )


def _seconds(window: object) -> float:
    if isinstance(window, timedelta):
        return window.total_seconds()
    if isinstance(window, str) and (match := re.fullmatch(r"(\d+(?:\.\d+)?)([wdhms])", window)):
        return float(match[1]) * _UNITS[match[2]]
    return window if isinstance(window, int | float) and not isinstance(window, bool) else math.nan


def _zone(name: str | None) -> tzinfo:
    if name is None or name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ConfigError(
            f'The time zone {name!r} is unknown. Use an IANA name, as in "day Europe/Paris"; '
            "on a system with no zone database, install tzdata."
        ) from None
