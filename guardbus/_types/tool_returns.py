"""`Ok` and `Fail`, with which a tool says that it worked or that it had no effect."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

_serialised: ContextVar[list[Ok[Any] | Fail] | None] = ContextVar("serialised", default=None)


@dataclass(frozen=True, slots=True)
class Ok(Generic[Value]):
    """A tool's successful result. Returning `Ok(value)` is the same as returning `value`.

    :ivar value: What the model gets.
    """

    value: Value = field(repr=False)

    def to_dict(self) -> Any:
        """Unwrap the result. Frameworks call this when they serialise a tool's return value.

        :return: `value`.
        """
        _note(self)
        return self.value

    def __str__(self) -> str:
        _note(self)
        return repr(self)


class Fail(Exception):
    """A tool's failure that had no effect. A tool can return it or raise it.

    The model reads the message. Because the tool promises that nothing happened, a `SpendCap` does
    not charge the call's amount.

    :param message: Tells the model what went wrong.
    :param code: A short name for the failure.
    :param suggestion: Tells the model what to do next.
    :param exception: The underlying exception, for your application. The model never sees it.
    :param transient: Whether trying again may help. `None` means that this is not known.
    :ivar message: Tells the model what went wrong.
    :ivar code: A short name for the failure.
    :ivar suggestion: Tells the model what to do next, or is `None`.
    :ivar exception: The underlying exception, or `None`.
    :ivar transient: Whether trying again may help, or `None` if this is not known.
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
        """Build what the model reads in place of the tool's result.

        :return: `{"error": {"code": ..., "message": ..., "transient":
            ...}}`. The error also has `"suggestion"` if one was given.
        """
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
    """A context manager that collects each `Ok` and `Fail` that is serialised inside its block.

    Use it if a framework converts a tool's return value to text before the adapter can see the
    value. The `with` statement gives a list, and each call of `to_dict()` or `str()` on an `Ok` or
    a `Fail` appends that object. Other code may serialise such objects too, so trust an entry only
    if it matches the text that the framework produced.
    """

    def __enter__(self) -> list[Ok[Any] | Fail]:
        noted: list[Ok[Any] | Fail] = []
        self._token = _serialised.set(noted)
        return noted

    def __exit__(self, *exception: object) -> None:
        _serialised.reset(self._token)
