"""`SpendCap`: holds an amount before each attempt at a call, and charges the cost afterwards."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from functools import partial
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

from ._account import Account, Subject, values_of
from ._amounts import ZERO, Amount, Number, add, plain, setting, subtract, to_amount
from ._books import Books, Pending
from ._entries import Charge, Reservation
from ._ledger import Ledger, subject_of
from ._meters import Meter, check_tools, checked
from ._model_meters import ModelCost, charge_for
from ._queue import QueueFull
from ._renames import Lookout
from ._scopes import PER_RUN, locate, parse_per, store_of_run
from ._windows import parse_window

_CLEAN_UP_SECONDS = 1.0
_RETRY_SECONDS = 0.1
_SETTINGS = frozenset({"limit", "meter", "per", "window", "ask_above", "ledger"})


class SpendCap(Guard):
    """Denies any call that would take a running total over a limit.

    Before each attempt at a call, the cap atomically holds the expected amount in the bus's store.
    Afterwards it replaces the hold with the real cost. So the limit also applies to parallel calls,
    across processes and after a crash. A call that does not fit is denied with the code
    `spend_cap`.

    The accounts are kept in a ledger that is named after `meter`, `per`, `window` and the guard's
    name. Changing any of those starts an empty ledger.

    :param limit: The most that one account may have spent and held together.
    :param meter: What to count. The default is `ModelCost()`.
    :param per: Who gets a separate account: `"run"`, `"session"`, the name of a tag, or a tuple of
        names. With `None`, everyone shares one account. Only `"run"` works without a store.
    :param window: How long a charge counts. A rolling window is a duration such as `"30d"` or
        `"12h"`, a number of seconds or a `timedelta`. A calendar window is `"day"` or `"month"`, in
        UTC or with a time zone, as in `"day Europe/Paris"`. With `None`, a charge counts for ever.
    :param ask_above: A tool call that would take the total above this amount needs approval.
    :param ledger: The name of an existing ledger to keep using after the cap or its meter was
        renamed.
    :raises ConfigError: If an option is invalid.
    """

    _is_recorded = False

    def __init__(
        self,
        limit: Number,
        meter: Meter | None = None,
        per: str | tuple[str, ...] | None = None,
        window: str | float | timedelta | None = None,
        ask_above: Number | None = None,
        *,
        ledger: str | None = None,
    ) -> None:
        self._limit = setting(limit, "The limit")
        self._meter = checked(ModelCost() if meter is None else meter)
        self._per = parse_per(per)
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
        self._kept = None if ledger is None else Ledger.named(ledger)
        if self._kept and (len(self._kept.per), self._kept.window) != (
            len(self._per),
            self._window,
        ):
            raise ConfigError(
                f"The ledger {ledger!r} has another per= or window= than this cap. Leave ledger= "
                "out, and move the spending with `guardbus spend STORE carry OLD NEW`."
            )
        # By store and ledger, since this cap and its copies may be on several buses.
        self._lookouts: dict[tuple[int, str], Lookout] = {}
        if tags := [name for name in self._per if name not in ("run", "session")]:
            needed = dict.fromkeys([*self.guard_options.needs_tags, *tags])
            self.guard_options = replace(self.guard_options, needs_tags=tuple(needed))

    @property
    def limit(self) -> Decimal:
        """The limit of every account that does not have its own limit.

        Assigning to this property raises `ConfigError`. To change a limit while the program runs,
        use `Account.set_limit`.
        """
        return self._limit

    def __setattr__(self, name: str, value: object) -> None:
        # A subclass may have attributes of its own by the other names.
        if name == "limit" or (name in _SETTINGS and type(self) is SpendCap):
            raise ConfigError(
                f"A cap's {name} cannot be assigned to. Build a new cap, or change an account's "
                "limit for every process with `await cap.account(bus, ...).set_limit(...)`."
            )
        super().__setattr__(name, value)

    def account(self, bus: Bus, subject: Subject | None = None) -> Account:
        """Get one of this cap's accounts, to read or change it.

        :param bus: The bus that this cap is on.
        :param subject: The account's owner: a tag's value, a session's id or a run's id. Pass a
            tuple if `per` is a tuple, and nothing if `per` is `None`.
        :return: The account, which is empty if its owner has spent nothing.
        :raises ConfigError: If this cap is not on `bus`, or `subject` does not match `per`.
        """
        ledger, values = self._own_ledger(), values_of(subject)
        if ledger not in _ledgers(bus):
            raise ConfigError(
                "This cap is not on that bus. After .using(), use the cap that it returned."
            )
        if len(values) != len(self._per) or not all(values):
            form = ", as a tuple" if len(self._per) > 1 else ""
            fix = f"Say which {' and '.join(self._per)}{form}." if self._per else "Name no subject."
            raise ConfigError(f"This cap has per={self._per_as_given()!r}. {fix}")
        whose = subject_of(values)
        store = store_of_run(whose) if self._per == PER_RUN or bus.store is None else bus.store
        return Account(store, ledger, whose, bus.now, self._limit)

    def describe_settings(self) -> Mapping[str, object]:
        shown, counted = self.guard_options.tools, frozenset(self._meter.tools)
        return {
            "limit": plain(self._limit),
            "meter": self._meter.name,
            "per": self._per_as_given(),
            "window": self._window and str(self._window),
            "tools": sorted(shown & counted if shown and counted else shown or counted),
            "ask_above": None if self._ask_above is None else plain(self._ask_above),
            "ledger": self._kept and self._kept.name,
        }

    def spending_of(self, settlement: Settlement) -> Mapping[str, Decimal]:
        """Calculate what this cap would charge for an attempt, without charging it.

        `guardbus replay` uses this method to add up the spending of recorded runs.

        :param settlement: The attempt and its outcome.
        :return: A mapping from the ledger's name to the amount. The mapping is empty if this cap
            does not count the call.
        """
        call, shown = settlement.attempt.call, self.guard_options.tools
        hidden = isinstance(call, ToolCall) and shown is not None and call.name not in shown
        if hidden or type(call) not in self.reserves_for or not self._meter.counts(call):
            return {}
        cost = self._cost(settlement)[0]
        if cost is None and not isinstance(held := self._meter.estimate(call), Deny):
            cost = max(map(self._amount, held if isinstance(held, tuple) else [held]))
        return {self._own_ledger().name: cost or ZERO}

    def on_install(self, bus: Bus, /) -> None:
        self._ledger = self._own_ledger()
        self._is_recorded |= any(guard.records_traffic for guard in bus.guards)
        if bus.store is None and self._per != PER_RUN:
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
        if self._per != PER_RUN and not self.guard_options.shadow:
            lookout = Lookout(self._ledger, [ledger.name for ledger in _ledgers(bus)])
            self._lookouts[id(bus.store), self._ledger.name] = lookout

    def on_tools(self, tools: Sequence[Tool], /) -> None:
        check_tools(self._meter, tools)

    def named_tools(self) -> tuple[str, ...]:
        return tuple(self._meter.tools)

    def named_models(self) -> tuple[str, ...]:
        return self._meter.models if isinstance(self._meter, ModelCost) else ()

    def uses_hook(self, hook: str, /) -> bool:
        # The bus already checks `needs_tags`, so `on_start` is needed only for other names in per=.
        return hook != "on_start" or not {"run", *self.guard_options.needs_tags} >= {*self._per}

    def on_start(self, run: Run, /) -> None:
        locate(run, self._per)

    # `reserve` and `settle` are not async, because the bus starts a task for each awaited hook.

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
        entry = Reservation(attempt.id, least, most, self._limit, ask_above)
        if self._lookouts and (
            lookout := self._lookouts.get(key := (id(store), self._ledger.name))
        ):
            if lookout.done:
                self._lookouts.pop(key, None)
            else:
                entry.first = partial(lookout.look, store)
        books = Books(store, self._ledger, subject, run.now)
        if (pending := books.post(entry, self.guard_options.timeout)) is None:
            return self._verdict(entry, attempt, run)
        return self._finish_reserving(pending, books, entry, attempt, run)

    def settle(self, settlement: Settlement, run: Run, /) -> Flag | Awaitable[Flag | None] | None:
        attempt = settlement.attempt
        if not self._meter.counts(attempt.call):
            return None
        cost, flag = self._cost(settlement)
        store, subject = locate(run, self._per)
        books, entry = Books(store, self._ledger, subject, run.now), Charge(attempt.id, cost)
        if (pending := books.post(entry, self.guard_options.timeout)) is not None:
            return self._finish_settling(pending, books, entry, attempt, run, flag)
        self._note(run, attempt, entry, charged=plain(entry.charged))
        return flag

    async def _finish_reserving(
        self, pending: Pending, books: Books, entry: Reservation, attempt: Attempt, run: Run
    ) -> Verdict:
        with run.untimed():  # The queue times each update instead.
            try:
                await pending
            except QueueFull as full:
                raise GuardFailed(str(full)) from None
            except BaseException as error:  # The hold may have been written despite the error.
                await self._clean_up(books, Charge(attempt.id, ZERO))
                if isinstance(error, OSError):
                    raise _out_of_reach(error, "the call was not made") from error
                raise
        return self._verdict(entry, attempt, run)

    async def _finish_settling(
        self,
        pending: Pending,
        books: Books,
        entry: Charge,
        attempt: Attempt,
        run: Run,
        flag: Flag | None,
    ) -> Flag | None:
        with run.untimed():
            await self._keep_settling(pending, books, entry)
        self._note(run, attempt, entry, charged=plain(entry.charged))
        return flag

    async def _keep_settling(self, pending: Pending | None, books: Books, entry: Charge) -> None:
        """The call has been made, so a short outage is worth waiting out."""
        patience, give_up = self.guard_options.timeout, None
        while pending is not None:
            try:
                await pending
                return
            except anyio.get_cancelled_exc_class():  # As when the event loop shuts down.
                await self._clean_up(books, entry)
                raise
            except OSError as error:
                give_up = give_up or monotonic() + patience / 2
                if monotonic() > give_up:
                    raise _out_of_reach(error, "the call's hold stays charged") from error
            await anyio.sleep(_RETRY_SECONDS)
            pending = books.post(entry, patience)

    async def _clean_up(self, books: Books, entry: Charge) -> None:
        """One last, short try at settling a hold that would otherwise be left behind."""
        with anyio.CancelScope(shield=True), suppress(Exception):
            if pending := books.post(entry, min(_CLEAN_UP_SECONDS, self.guard_options.timeout)):
                await pending

    def _own_ledger(self) -> Ledger:
        options = self.guard_options
        if self._kept is not None:
            return Ledger.named(self._kept.name, shadow=options.shadow)
        return Ledger.of(self._meter.name, self._per, self._window, options.name, options.shadow)

    def _per_as_given(self) -> str | tuple[str, ...] | None:
        return self._per[0] if len(self._per) == 1 else self._per or None

    def _cost(self, settlement: Settlement) -> tuple[Decimal | None, Flag | None]:
        if settlement.status == "not_started":
            return ZERO, None
        cost, flag = charge_for(self._meter, settlement)
        return None if cost is None else self._amount(cost), flag

    def _amount(self, measured: object) -> Amount:
        if (amount := to_amount(measured)) is None:
            raise GuardFailed(f"the meter {self._meter.name!r} must give a number, 0 or more.")
        return amount

    def _note(
        self, run: Run, attempt: Attempt, entry: Reservation | Charge, **figures: str
    ) -> None:
        # A replay needs the order of the writes, and calls may resume in a different order.
        order = {"written": entry.written} if self._is_recorded else {}
        run.note(attempt, ledger=self._ledger.name, **figures, **order)

    def _verdict(self, entry: Reservation, attempt: Attempt, run: Run) -> Deny | Ask | None:
        if entry.held is not None:
            self._note(run, attempt, entry, held=plain(entry.held))
            return None
        self._note(run, attempt, entry)
        details = {"ledger": self._ledger.name}
        if entry.needs_approval:
            total = plain(add(entry.committed, entry.most))
            message = f"This brings the total to {total}, which needs approval."
            return Ask("spend_approval", message, details=details)
        left = max(subtract(entry.limit, entry.committed), ZERO)
        if isinstance(attempt.call, ToolCall):
            limit = plain(entry.limit)
            message = f"This would exceed the limit of {limit}, of which {plain(left)} is left."
        elif left:  # The end user reads the next two messages, so they give no figures.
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
