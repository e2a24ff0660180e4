"""What a tool can return to say plainly that it worked, or that it did nothing."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

_serialised: ContextVar[list[Ok[Any] | Fail] | None] = ContextVar("serialised", default=None)


@dataclass(frozen=True, slots=True)
class Ok(Generic[Value]):
    """The tool worked, and the model gets `value`."""

    value: Value = field(repr=False)

    def to_dict(self) -> Any:
        _note(self)
        return self.value

    def __str__(self) -> str:
        _note(self)
        return repr(self)


class Fail(Exception):
    """The tool did nothing, and vouches for that. The model gets `{"error": {...}}`.

    `transient` says whether trying again may help; None is unknown. `exception` is for the
    application, and never reaches the model.
    """

    def __init__(
        self,
        message: str,
        *,
        code: str = "tool_failed",
        suggestion: str | None = None,
        exception: BaseException | None = None,
        transient: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.suggestion = suggestion
        self.exception = exception
        self.transient = transient

    def to_dict(self) -> dict[str, Any]:
        """What the model reads."""
        _note(self)
        error = {"code": self.code, "message": self.message, "transient": self.transient}
        if self.suggestion:
            error["suggestion"] = self.suggestion
        return {"error": error}

    def __str__(self) -> str:
        _note(self)
        return self.message

    def __repr__(self) -> str:
        return f"Fail(code={self.code!r}, transient={self.transient!r}, ...)"


def _note(returned: Ok[Any] | Fail) -> None:
    if (noted := _serialised.get()) is not None:
        noted.append(returned)


class serialised_returns:
    """Collect each `Ok` and `Fail` on which `to_dict()` or `str()` is called inside the block.

    For hosts that turn a tool's value into text before an adapter can see it. Other code may do
    the same on the way, so trust one only if the host's text is what it would make of that one.
    """

    def __enter__(self) -> list[Ok[Any] | Fail]:
        noted: list[Ok[Any] | Fail] = []
        self._token = _serialised.set(noted)
        return noted

    def __exit__(self, *exception: object) -> None:
        _serialised.reset(self._token)
