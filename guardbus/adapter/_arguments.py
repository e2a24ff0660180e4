"""Shows guards a call's arguments as the tool will get them, and checks that a rewrite fits."""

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

# Matches every string that a lax parser may read as a number or a boolean, and a few more.
_SPELT_OUT = re.compile(r"[\d\s_.e+-]+|true|false|yes|no|on|off|[tfyn]", re.IGNORECASE)


class DeclaredArguments:
    """A tool call's arguments, with numbers and booleans as the framework will parse them.

    Frameworks turn `"840"` into `840` and `"yes"` into `True` after the guards have run, so guards
    must see the parsed values. Prefer the subclass `Arguments`, which also checks rewrites.

    :param sent: The arguments that the model sent.
    :param parse: Returns the arguments as the framework will parse them, or `None` if they are
        invalid. It is called only if some string looks like a number or a boolean.
    :ivar args: The arguments to show to the guards.
    """

    def __init__(
        self,
        sent: Mapping[str, Any],
        parse: Callable[[Mapping[str, Any]], Mapping[str, Any] | None],
    ) -> None:
        self._sent = sent
        self.args: Mapping[str, Any] = _typed(sent, parse(sent)) if _spells_out(sent) else sent

    def restore(self, checked: Mapping[str, Any]) -> dict[str, Any]:
        """Convert checked arguments back to the form that the framework expects.

        A value that the guards did not change is returned as the model sent it, so that the
        framework does not parse the value twice.

        :param checked: The arguments of the checked call.
        :return: The arguments to give to the framework.
        """
        if self.args is self._sent:
            return dict(checked)
        restored: dict[str, Any] = _restored(checked, self.args, self._sent)
        return restored


class Arguments(DeclaredArguments):
    """A tool call's arguments, together with the tool's schema.

    Show `args` to the guards, pass `accepts` to `Turn.tool`, and give the tool the result of
    `restore`.

    :param sent: The arguments that the model sent.
    :param schema: The tool's pydantic model or JSON schema, or `None` if the tool takes any
        arguments.
    :param parse: Needed if the framework does not parse the arguments with a pydantic `schema`. It
        returns the arguments as the tool would get them, and raises `ValueError` or `TypeError` if
        they are invalid.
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
        """Say whether the tool can take a rewritten call. Pass this method to `Turn.tool`.

        If the model's own arguments were invalid too, invalid arguments are accepted. The framework
        then reports the mistake to the model as usual.

        :param call: The call after a guard or an approver changed its arguments.
        :return: False if the change adds an argument that the tool does not declare, or makes valid
            arguments invalid.
        """
        schema = (
            self._schema.model_json_schema() if isinstance(self._schema, type) else self._schema
        )
        if adds_undeclared(self.args, call.args, schema or {}):
            return False
        return self.fits(call.args) or not self.fits(self.args)

    def fits(self, args: Mapping[str, Any]) -> bool:
        """Say whether the framework can parse the given arguments.

        :param args: Arguments in the form that guards see.
        :return: True if the arguments are valid for the tool.
        """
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
    """Return `sent`, with each string that was parsed as a number or a boolean replaced."""
    if isinstance(sent, Mapping) and isinstance(parsed, Mapping):
        return {key: _typed(value, parsed.get(key)) for key, value in sent.items()}
    if isinstance(sent, list) and isinstance(parsed, (list, tuple)) and len(sent) == len(parsed):
        return list(map(_typed, sent, parsed))
    # NaN stays a string: as a float, it would slip past every limit that a guard compares it to.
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
