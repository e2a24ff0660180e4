"""Describes a guard's exception without quoting guarded content."""

from __future__ import annotations

import re
from types import FrameType

from guardbus._types.errors import AdapterFailed, GuardFailed, Overrun

# Python's own error messages that name only functions, parameters and types.
_is_about_code = re.compile(
    r"exceptions must derive from BaseException"
    r"|object \w+ can't be used in 'await' expression|'\w+' object can't be awaited"
    r"|'\w+' object is not (callable|iterable|subscriptable)"
    r"|[\w.<>]+\(\) (missing \d+ required [\w' ,:-]+|takes [\w ]+ given)"
).fullmatch


def failure_of(
    error: Exception, guard: str, hook: str, timeout: float = 0, *, could_skip: bool = False
) -> GuardFailed:
    """`error` as a `GuardFailed` that keeps its type and traceback, but not its message."""
    if isinstance(error, GuardFailed):
        return GuardFailed(error.reason, guard=guard, hook=hook)
    if isinstance(error, Overrun):
        reason = f"it took over {timeout:g} s. Speed it up, or allow more with .using(timeout=)."
        return GuardFailed(reason, guard=guard, hook=hook)
    if not isinstance(error, OSError):  # with a bug, fail_open would switch the guard off
        fix = "Fix it."
    elif could_skip:
        fix = "Remove the cause, or let runs go on without the guard with .using(fail_open=True)."
    else:
        fix = "Remove the cause."
    failure = GuardFailed(f"it raised {_account_of(error)}. {fix}", guard=guard, hook=hook)
    failure.__cause__ = _without_message(error)
    return failure


def adapter_failure(error: Exception, reader: object) -> AdapterFailed:
    """Describe an exception in `reader`, the adapter's function or codec for messages."""
    owner = getattr(reader, "__self__", None) or getattr(reader, "func", reader)
    module = getattr(owner, "__module__", None) or "in use"
    failure = AdapterFailed(
        f"The adapter {module.partition('.')[0]} could not translate a message, so no guard could "
        f"check it: it raised {_account_of(error)}. Fix the adapter, or report this to its authors."
    )
    failure.__cause__ = _without_message(error)
    return failure


def _account_of(error: Exception) -> str:
    """The exception's type, and where it was raised."""
    import traceback

    account = type(error).__name__
    frames = list(traceback.walk_tb(error.__traceback__))
    foreign = [(frame, line) for frame, line in frames if not _is_the_cores(frame)]
    if not foreign:
        return account
    # The guard's own line says more than one deep in a library.
    frame, line = [each for each in foreign if each[0].f_globals is foreign[0][0].f_globals][-1]
    account += f" in {frame.f_code.co_qualname}, line {line}"
    if type(error) is TypeError and (_is_about_code(str(error)) or _is_the_cores(frames[-1][0])):
        account += f": {str(error).rstrip('.')}"
    return account


def _is_the_cores(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("guardbus._", "guardbus.adapter."))


def _without_message(error: Exception) -> Exception:
    withheld = "message withheld, since it may quote guarded content; guardbus.testing shows it"
    try:
        builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        blank: Exception = builtin(withheld)
    except TypeError:  # a type with required fields, such as UnicodeDecodeError
        blank = Exception(withheld)
    return blank.with_traceback(error.__traceback__)
