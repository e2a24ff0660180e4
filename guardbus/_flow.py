"""What the core knows about one run. Guards see it through `Run`."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import anyio

from ._approvals import Consent
from ._batch import Batches
from ._consult import notify
from ._deadline import Watch
from ._dispatch import dispatch
from ._errors import ConfigError, Denied, GuardFailed
from ._events import Outcome
from ._hooks import tool_call_of
from ._messages import ToolCall
from ._records import Hop, Record, deciding_hop, new_id, report_broken
from ._values import FrozenDict
from ._verdicts import Deny

if TYPE_CHECKING:
    from ._bus import Bus
    from ._listen import Listener
    from ._run import Run

#: The run whose tool is executing. A run that starts there is its child.
calling: ContextVar[Flow | None] = ContextVar("calling", default=None)

_new = tuple.__new__  # a third of the cost of Record(...)


def checked_tags(tags: Mapping[str, object]) -> dict[str, str]:
    """`tags` with whole numbers as strings. Anything else could put two owners in one ledger."""
    if not isinstance(tags, (dict, Mapping)):
        raise ConfigError('Tags are a mapping, such as {"customer": "c-17"}.')
    for name, value in tags.items():
        if isinstance(value, bool) or not isinstance(value, (str, int)) or value == "":
            kind = "an empty string" if value == "" else type(value).__name__
            raise ConfigError(f"The tag {name!r} is {kind}. Give it a string or a whole number.")
    return {name: str(value) for name, value in tags.items()}


class Flow:
    def __init__(self, bus: Bus, session: str | None, tags: Mapping[str, object] | None) -> None:
        if session is not None and not (isinstance(session, str) and session):
            raise ConfigError("session= takes the conversation's id, as a string.")
        parent = calling.get()
        if parent and parent.outcome is not None:  # a task that a tool left behind
            parent = None
        self.parent = parent
        self.bus = bus
        self.chain = bus._chain
        self.links = self.chain.links
        self.observers = bus._observers
        self.id = new_id()
        self.parent_id = parent.id if parent else None
        self.session_id: str | None = (parent.session_id if parent else None) or session
        self.tags: Mapping[str, str] = FrozenDict(
            {**checked_tags(tags or {}), **(parent.tags if parent else {})}
        )
        self.tools: tuple[str, ...] = ()
        self.runs: dict[str, Run] = {}  # by state slot
        self.states: dict[tuple[str, type], Any] = {}
        self.listeners: list[Listener] = []
        self.batches = Batches()
        self.model_calls = 0
        self.left_running: list[ToolCall] = []  # blocking calls that were given up on
        self.signals: tuple[type[Exception], ...] = ()  # the host's control flow
        self.can_pause = False
        self.debugging = False  # under test, a guard's exception keeps its message
        self.paused = False
        self.grants: list[str] = []  # the ids of the requests that it has paused with
        #: Why nothing more may start.
        self.stop: Denied | GuardFailed | ConfigError | None = None
        self.outcome: Outcome | None = None
        self._scope_type: type[anyio.CancelScope] | None = None

    def watch(self) -> Watch:
        if self._scope_type is None:  # finding the event loop is a third of the cost of a scope
            self._scope_type = type(anyio.CancelScope())
        return Watch(self._scope_type)

    async def start(self) -> None:
        if self.links["on_start"]:
            await dispatch(self, "on_start", None)

    async def end(self, error: BaseException | None) -> None:
        """Run `on_end`, once. Its failure is raised only if it would hide no other."""
        if self.outcome is not None:
            return
        if isinstance(error, Denied):
            self.stop = self.stop or error
        outcome = self.outcome = self._outcome_of(error)
        try:
            try:
                if self.grants and self.stop is not None:
                    await Consent(self).withdraw()
            finally:
                await notify(self, "on_end", [(link, outcome) for link in self.links["on_end"]])
        except (GuardFailed, ConfigError):
            if error is None:
                raise
        finally:
            for listener in list(self.listeners):
                listener.close()

    def _outcome_of(self, error: BaseException | None) -> Outcome:
        if error is not None and not isinstance(error, Exception):
            return "cancelled"
        cause = error or self.stop
        if cause is None:
            return "paused" if self.paused else "completed"
        return "denied" if isinstance(cause, Denied) else "failed"

    def require_running(self) -> None:
        if self.stop is not None:
            raise self.stop
        if self.outcome is not None:
            raise ConfigError("This run has ended. Use it inside its `async with` block only.")

    def require_named_tools(self, names: Collection[str], elsewhere: Iterable[str] = ()) -> None:
        """Raise if this is a root run, and a guard names a tool that it lacks."""
        named = self.chain.named_tools
        if named and self.parent is None and (lacking := named.keys() - {*names, *elsewhere}):
            tool = min(lacking)
            raise self.failed(
                ConfigError(
                    f"{named[tool]} names the tool {tool!r}, but this agent has "
                    f"{', '.join(sorted(names)) or 'no tools'}. Correct the name, or give the "
                    f"adapter other_tools=[{tool!r}] if it belongs to another agent."
                )
            )

    def denied(self, verdict: Deny, guard: str | None, hook: str) -> Denied:
        """The error to raise for `verdict`. A halt also stops the run."""
        denied = Denied(verdict, guard=guard, hook=hook)
        if verdict.halt or hook in ("on_error", "after_batch"):
            self.stop = self.stop or denied
        return denied

    def refuse(self, verdict: Deny, hook: str, subject: object = None) -> Denied:
        """As `denied`, for a refusal by the bus itself, which has no pass to be recorded in."""
        self.record(hook, subject, [Hop("bus", "deny", 0, verdict.code)])
        return self.denied(verdict, None, hook)

    def failed(self, failure: Exception) -> Exception:
        """Stop the run. A failure outranks a deny, since it must be heard."""
        assert isinstance(failure, (GuardFailed, ConfigError))
        if self.stop is None or isinstance(self.stop, Denied):
            self.stop = failure
        return failure

    def record(self, hook: str, subject: object, hops: Sequence[Hop], plain: bool = False) -> None:
        """Tell the observers. `plain` promises that every hop is an allow."""
        if not self.observers:
            return
        verdict = "allow"
        code = guard = tool = call_id = None
        if not plain and (hop := deciding_hop(hops)):
            verdict, code, guard = hop.verdict, hop.code, hop.name
        if hook == "on_end":
            code = code or self.outcome
        elif call := subject if type(subject) is ToolCall else tool_call_of(subject):
            tool, call_id = call.name, call.id or None
        record = _new(
            Record,
            (
                hook,
                verdict,
                code,
                guard,
                tuple(hops),
                tool,
                call_id,
                self.id,
                self.parent_id,
                self.session_id,
                time.time(),
            ),
        )
        for observer in self.observers:
            try:
                observer(record)
            except Exception as error:
                report_broken(observer, error)
