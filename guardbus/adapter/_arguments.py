"""A tool call's arguments in the types in which the tool will get them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

# All that a lax parser may take for a number or a truth value, and a little more.
_SPELT_OUT = re.compile(r"[\d\s_.e+-]+|true|false|yes|no|on|off|[tfyn]", re.IGNORECASE)


class DeclaredArguments:
    """Hosts turn "840" into 840 and "yes" into True after the checks, so guards must see that too.

    `parse` gives the arguments as the host will parse them, or None if they do not fit. It is
    called only if some string looks like a number or a truth value.
    """

    def __init__(
        self,
        sent: Mapping[str, Any],
        parse: Callable[[Mapping[str, Any]], Mapping[str, Any] | None],
    ) -> None:
        self._sent = sent
        #: What guards are shown.
        self.args: Mapping[str, Any] = _typed(sent, parse(sent)) if _spells_out(sent) else sent

    def restore(self, checked: Mapping[str, Any]) -> dict[str, Any]:
        """For the host. What guards left alone is as the model sent it, so it is parsed once."""
        if self.args is self._sent:
            return dict(checked)
        restored: dict[str, Any] = _restored(checked, self.args, self._sent)
        return restored


def _spells_out(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_spells_out, value.values()))
    if isinstance(value, list):
        return any(map(_spells_out, value))
    return isinstance(value, str) and _SPELT_OUT.fullmatch(value) is not None


def _typed(sent: Any, parsed: Any) -> Any:
    if isinstance(sent, Mapping) and isinstance(parsed, Mapping):
        return {key: _typed(value, parsed.get(key)) for key, value in sent.items()}
    if isinstance(sent, list) and isinstance(parsed, (list, tuple)) and len(sent) == len(parsed):
        return list(map(_typed, sent, parsed))
    # Not NaN, which would pass every comparison that a guard makes.
    plain = type(parsed) in (bool, int) or (type(parsed) is float and math.isfinite(parsed))
    return parsed if plain and isinstance(sent, str) else sent


def _restored(checked: Any, shown: Any, sent: Any) -> Any:
    if isinstance(checked, Mapping) and isinstance(shown, Mapping):
        return {
            key: _restored(value, shown[key], sent[key]) if key in shown else value
            for key, value in checked.items()
        }
    if isinstance(checked, list) and isinstance(shown, list) and len(checked) == len(shown):
        return list(map(_restored, checked, shown, sent))
    return sent if type(checked) is type(shown) and checked == shown else checked
