"""The guard: a hold before each attempt, and a charge after it."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from time import monotonic

import anyio

from guardbus import (
    Ask,
    Attempt,
    Bus,
    ConfigError,
    Deny,
    Flag,
    Guard,
    GuardFailed,
    ModelCall,
    Run,
    Settlement,
    Tool,
    ToolCall,
    Verdict,
)

from ._account import Account
from ._amounts import ZERO, Amount, Number, add, plain, setting, subtract, to_amount
from ._ledger import Ledger, Pending, Refused
from ._meters import Meter, ToolAmount, checked
from ._model_meters import ModelCost, charge_for
from ._scopes import locate, store_of_run
from ._windows import parse_window

_CLEAN_UP_SECONDS = 1.0
_RETRY_SECONDS = 0.1


class SpendCap(Guard):
    """Refuses any call that would take the total of `meter` past `limit`.

    `meter` is `ModelCost()` unless given. `per` is "run", "session", a tag's name, or None for
    everyone. `window` is rolling ("30d", "1h", seconds), by the calendar ("day", "month", in UTC or
    as "day Europe/Paris"), or None for ever. A tool call that would take the total past
    `ask_above` needs approval.
    """

    def __init__(
        self,
        limit: Number,
        meter: Meter | None = None,
        per: str | None = None,
        window: str | float | timedelta | None = None,
        ask_above: Number | None = None,
    ) -> None:
        self._limit = setting(limit, "The limit")
        self._meter = checked(ModelCost() if meter is None else meter)
        if not (per is None or (isinstance(per, str) and per)):
            raise ConfigError('per= takes "run", "session", the name of a tag, or None.')
        self._per = per
        self._window = parse_window(window)
        self._ask_above = None if ask_above is None else setting(ask_above, "ask_above")
        self.reserves_for = self._meter.measures
        if ask_above is not None and ModelCall in self.reserves_for:
            raise ConfigError(
                "Only a tool call can be approved, so ask_above= needs a meter of tool calls, "
                "such as ToolAmount or ToolCalls."
            )
        if self._ask_above is not None and 0 < self._limit <= self._ask_above:
            raise ConfigError(
                "ask_above must be under the limit, or nobody would ever be asked: a call past "
                "the limit is refused outright. Lower ask_above, or raise the limit."
            )

    def account(self, bus: Bus, subject: str | int | None = None) -> Account:
        """The account of a tag's value, a session's id or a run's id; with `per=None`, of all."""
        ledger = self._own_ledger()
        if ledger not in _ledgers(bus):
            raise ConfigError("This cap is not on that bus. Use the one that .using() returned.")
        whose = "" if subject is None else str(subject)
        if bool(whose) != bool(self._per):
            fix = f"Say which {self._per}." if self._per else "Name no subject."
            raise ConfigError(f"This cap has per={self._per!r}. {fix}")
        store = store_of_run(whose) if self._per == "run" or bus.store is None else bus.store
        return Account(store, ledger, whose, self._limit)

    def on_install(self, bus: Bus, /) -> None:
        self._ledger = self._own_ledger()
        if bus.store is None and self._per != "run":
            raise ConfigError(
                'A SpendCap that outlives a run needs a store. Pass Bus(..., store="guardbus.db"), '
                'or store=":memory:" if a restart may forget the spending.'
            )
        if _ledgers(bus).count(self._ledger) > 1:
            raise ConfigError(
                f"Two caps would share the ledger {self._ledger.name!r} and count calls twice. "
                'Remove one, or name one with .using(name="...").'
            )
        shown, tools = self.guard_options.tools, self._meter.tools
        if shown and (ToolCall not in self.reserves_for or (tools and shown.isdisjoint(tools))):
            raise ConfigError(f"tools= leaves the meter {self._meter.name!r} no tool to count.")

    def on_tools(self, tools: Sequence[Tool], /) -> None:
        if isinstance(self._meter, ToolAmount):
            self._meter.check_tools(tools)

    def named_tools(self) -> tuple[str, ...]:
        return tuple(self._meter.tools)

    def named_models(self) -> tuple[str, ...]:
        return self._meter.models if isinstance(self._meter, ModelCost) else ()

    def uses_hook(self, hook: str, /) -> bool:
        return hook != "on_start" or self._per not in (None, "run")

    def on_start(self, run: Run, /) -> None:
        locate(run, self._per)

    # These two are not async, since the bus gives a task of its own to each one that is awaited.

    def reserve(self, attempt: Attempt, run: Run, /) -> Verdict | Awaitable[Verdict]:
        call, meter = attempt.call, self._meter
        if not meter.counts(call):
            return None
        estimate = meter.estimate(call)
        if isinstance(estimate, Amount):
            least = most = estimate
        elif isinstance(estimate, Deny):
            return estimate
        elif isinstance(estimate, tuple):
            least, most = sorted(map(self._amount, estimate))
        else:
            least = most = self._amount(estimate)
        store, subject = locate(run, self._per)
        ask_above = None if attempt.approved else self._ask_above
        try:
            pending = self._ledger.reserve(
                store, subject, attempt.id, least, most, self._limit, ask_above
            )
        except Refused as refused:
            return self._refusal(refused, call, most)
        return None if pending is None else self._finish_reserving(pending, attempt, run, most)

    def settle(self, settlement: Settlement, run: Run, /) -> Flag | Awaitable[Flag | None] | None:
        attempt = settlement.attempt
        if not self._meter.counts(attempt.call):
            return None
        cost, flag = self._cost(settlement)
        store, subject = locate(run, self._per)
        pending = self._ledger.settle(store, subject, attempt.id, cost)
        return flag if pending is None else self._finish_settling(pending, attempt, run, cost, flag)

    async def _finish_reserving(
        self, pending: Pending, attempt: Attempt, run: Run, amount: Decimal
    ) -> Verdict:
        try:
            await pending
        except Refused as refused:
            return self._refusal(refused, attempt.call, amount)
        except BaseException as error:  # The write may have landed all the same.
            await self._clean_up(attempt, run, ZERO)
            if isinstance(error, OSError):
                raise _out_of_reach(error, "the call was not made") from error
            raise
        return None

    async def _finish_settling(
        self,
        pending: Pending | None,
        attempt: Attempt,
        run: Run,
        cost: Decimal | None,
        flag: Flag | None,
    ) -> Flag | None:
        # The call has been made, so a short outage is worth waiting out.
        give_up = monotonic() + self.guard_options.timeout / 2
        while pending is not None:
            try:
                await pending
                break
            except anyio.get_cancelled_exc_class():  # As when the event loop shuts down.
                await self._clean_up(attempt, run, cost)
                raise
            except OSError as error:
                if monotonic() > give_up:
                    raise _out_of_reach(error, "the call's hold stays charged") from error
            await anyio.sleep(_RETRY_SECONDS)
            pending = self._ledger.settle(*locate(run, self._per), attempt.id, cost)
        return flag

    async def _clean_up(self, attempt: Attempt, run: Run, cost: Decimal | None) -> None:
        """One last, short try at settling a hold that would otherwise be left behind."""
        with anyio.move_on_after(_CLEAN_UP_SECONDS, shield=True), suppress(Exception):
            pending = self._ledger.settle(*locate(run, self._per), attempt.id, cost)
            if pending is not None:
                await pending

    def _own_ledger(self) -> Ledger:
        options = self.guard_options
        return Ledger.of(self._meter.name, self._per, self._window, options.name, options.shadow)

    def _cost(self, settlement: Settlement) -> tuple[Decimal | None, Flag | None]:
        if settlement.status == "not_started":
            return ZERO, None
        cost, flag = charge_for(self._meter, settlement)
        return None if cost is None else self._amount(cost), flag

    def _amount(self, measured: object) -> Amount:
        if (amount := to_amount(measured)) is None:
            raise GuardFailed(f"the meter {self._meter.name!r} must give a number, 0 or more.")
        return amount

    def _refusal(self, refused: Refused, call: ModelCall | ToolCall, amount: Decimal) -> Deny | Ask:
        details = {"ledger": self._ledger.name}
        if refused.needs_approval:
            total = plain(add(refused.committed, amount))
            message = f"This brings the total to {total}, which needs approval."
            return Ask("spend_approval", message, details=details)
        left = max(subtract(self._limit, refused.committed), ZERO)
        if isinstance(call, ToolCall):
            limit = plain(self._limit)
            message = f"This would exceed the limit of {limit}, of which {plain(left)} is left."
        elif left:  # These two go to the end user, not to the model, and so give no figures.
            message = "This request could cost more than is left of the spending limit."
        else:
            message = "The spending limit has been reached."
        return Deny("spend_cap", message, details=details)

    def __repr__(self) -> str:
        return f"<SpendCap of {plain(self._limit)} on {self._own_ledger().name}>"


def _ledgers(bus: Bus) -> list[Ledger]:
    return [guard._own_ledger() for guard in bus.guards if isinstance(guard, SpendCap)]


def _out_of_reach(error: OSError, outcome: str) -> GuardFailed:
    return GuardFailed(f"its store is out of reach ({type(error).__name__}), so {outcome}.")
