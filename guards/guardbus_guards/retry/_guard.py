"""`Retry`: which calls are repeated, how often, and after what wait."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import anyio

from guardbus import (
    Diagnosis,
    Guard,
    ModelCall,
    ModelResult,
    Proceed,
    Run,
    ToolCall,
    ToolResult,
    diagnose,
)
from guardbus_guards import _options as options
from guardbus_guards._outcome_unknown import outcome_unknown, says_outcome_unknown

if TYPE_CHECKING:
    from tenacity import RetryCallState

Result = TypeVar("Result", ModelResult, ToolResult)

_jitter = random.SystemRandom()  # workers that share a seed must not retry in step


@dataclass(frozen=True, slots=True)
class Retrying:
    """The notice that `Retry` sends to listeners before it waits to repeat a call.

    :ivar tool: The tool's name, or `None` for a model call.
    :ivar failures: How many requests have failed so far.
    :ivar delay: How many seconds `Retry` will wait.
    :ivar error: The name of the last exception's type.
    """

    tool: str | None
    failures: int
    delay: float
    error: str


@dataclass(frozen=True, slots=True)
class _Policy:
    attempts: int
    backoff: float
    max_backoff: float
    deadline: float

    def delay(self, failures: int, retry_after: float | None) -> float:
        if retry_after is not None:
            return retry_after * _jitter.uniform(1, 1.1)
        doubled = self.backoff * 2.0 ** min(failures - 1, 64)
        return min(doubled, self.max_backoff) * _jitter.uniform(0.5, 1)


class Retry(Guard):
    """Repeats a call that failed for a temporary reason.

    Any model call can be repeated, but a tool is repeated only if it is in `tools`. If another tool
    fails and may have taken effect, the model receives an error with the code `outcome_unknown`.
    `guardbus.diagnose` decides which errors are temporary.

    :param attempts: The most attempts at one call. This includes the first attempt, and any
        requests that the provider's SDK repeated by itself.
    :param tools: The names of the tools that are safe to repeat.
    :param backoff: The first wait, in seconds. Each later wait doubles, and jitter shortens a wait
        by up to half. If the server says how long to wait, that time is used instead.
    :param max_backoff: The longest wait that doubling can reach, in seconds.
    :param deadline: No attempt starts more than this many seconds after the first attempt started.
    :raises ConfigError: If an option is invalid.
    """

    def __init__(
        self,
        attempts: int = 3,
        *,
        tools: Iterable[str] = (),
        backoff: float = 0.5,
        max_backoff: float = 30,
        deadline: float = 120,
    ) -> None:
        self._tools = options.tool_names(tools, "tools")
        self._policy = _Policy(
            options.count(attempts, "attempts"),
            options.seconds(backoff, "backoff", or_zero=True),
            options.seconds(max_backoff, "max_backoff", or_zero=True),
            options.seconds(deadline, "deadline"),
        )

    def named_tools(self) -> Iterable[str]:
        return self._tools

    def describe_settings(self) -> Mapping[str, object]:
        return {**asdict(self._policy), "tools": sorted(self._tools)}

    async def around_model(
        self, call: ModelCall, proceed: Proceed[ModelCall, ModelResult], run: Run, /
    ) -> ModelResult:
        started = anyio.current_time()
        result = await proceed(call)
        if result.error is None:
            return result
        return await _Repeats(self._policy, call, proceed, run, started).after(result)

    async def around_tool(
        self, call: ToolCall, proceed: Proceed[ToolCall, ToolResult], run: Run, /
    ) -> ToolResult:
        started = anyio.current_time()
        result = await proceed(call)
        if result.error is None:
            return result
        if call.name in self._tools:
            return await _Repeats(self._policy, call, proceed, run, started).after(result)
        if diagnose(result.error).uncertain and not says_outcome_unknown(result):
            what_happened = f"The call failed with {type(result.error).__name__}"
            return outcome_unknown(call, result.error, what_happened)
        return result


class _Repeats(Generic[Result]):
    """The attempts at one call, from its first failure on."""

    def __init__(
        self,
        policy: _Policy,
        call: ModelCall | ToolCall,
        proceed: Proceed[Any, Result],
        run: Run,
        started: float,
    ) -> None:
        self._policy = policy
        self._call = call
        self._proceed: Proceed[Any, Result] = proceed
        self._run = run
        self._due = started + policy.deadline
        self._requests = 0
        self._error_type = ""
        self._diagnosis = Diagnosis()

    async def after(self, first: Result) -> Result:
        import tenacity

        results = [first]

        async def attempt() -> Result:
            return results.pop() if results else await self._proceed(self._call)

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(self._worth_repeating),
            wait=lambda _: self._policy.delay(self._requests, self._diagnosis.retry_after),
            stop=self._spent,
            before_sleep=self._announce,
            sleep=anyio.sleep,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        last: Result = await retrying(attempt)
        return last

    def _worth_repeating(self, result: Result) -> bool:
        if result.error is None:
            return False
        self._diagnosis = diagnose(result.error)
        self._requests += self._diagnosis.requests
        self._error_type = type(result.error).__name__
        return self._diagnosis.transient and self._proceed.repeatable

    def _spent(self, state: RetryCallState) -> bool:
        too_late = anyio.current_time() + state.upcoming_sleep > self._due
        return too_late or self._requests >= self._policy.attempts

    def _announce(self, state: RetryCallState) -> None:
        tool = self._call.name if isinstance(self._call, ToolCall) else None
        self._run.emit(Retrying(tool, self._requests, state.upcoming_sleep, self._error_type))
