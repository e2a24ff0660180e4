"""A tool call's arguments as the tool will get them, and whether a rewrite of them fits."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from guardbus._types.messages import ToolCall
from guardbus._types.schemas import Schema, adds_undeclared
from guardbus._types.values import thaw

if TYPE_CHECKING:
    from pydantic import BaseModel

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


class Arguments(DeclaredArguments):
    """The arguments that the model `sent` to a tool. Give guards `args`, and the tool `restore`.

    `schema` is the tool's pydantic model, or its JSON schema, or None if it takes anything. A host
    that does not parse arguments with that model also gives `parse`, which returns them as the
    tool would get them, and raises `ValueError` or `TypeError` if they do not fit.
    """

    def __init__(
        self,
        sent: Mapping[str, Any],
        schema: type[BaseModel] | Schema | None,
        parse: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    ) -> None:
        self._schema = schema
        self._parse = parse
        super().__init__(sent, self._parsed)

    def accepts(self, call: ToolCall) -> bool:
        """Whether the tool would act on all of a rewritten call. Pass it to `Turn.tool`.

        If the model's own arguments did not fit either, the host tells the model so, as usual.
        """
        schema = (
            self._schema.model_json_schema() if isinstance(self._schema, type) else self._schema
        )
        if adds_undeclared(self.args, call.args, schema or {}):
            return False
        return self.fits(call.args) or not self.fits(self.args)

    def fits(self, args: Mapping[str, Any]) -> bool:
        """Whether the host will parse `args`, which are as guards see them."""
        return self._parsed(self.restore(args)) is not None

    def _parsed(self, args: Mapping[str, Any]) -> Mapping[str, Any] | None:
        plain = {name: thaw(value) for name, value in args.items()}
        try:
            if self._parse is not None:
                return self._parse(plain)
            if isinstance(self._schema, type):
                return self._schema.model_validate(plain).model_dump(by_alias=True, warnings=False)
        except (ValueError, TypeError):
            return None
        return args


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
