"""A refund desk behind some guards, for tests to spend at."""

from decimal import Decimal

import anyio

from guardbus import Bus, Denied, Message, ModelCall, ModelResult, ToolCall
from guardbus.stores import open_store
from guardbus_guards import SpendCap, ToolAmount

REFUNDS = ToolAmount("refund", "amount")


def refund_cap(limit="500", **options):
    return SpendCap(limit, REFUNDS, **options)


class Desk:
    """Each method gives "ran" or the deny's code. `ran` has every call that really started."""

    def __init__(self, *guards, store=":memory:", **options):
        self.bus = Bus(guards, store=store, **options)
        self.cap = next(guard for guard in guards if isinstance(guard, SpendCap))
        self.ran = []
        self.denied = None

    async def refund(self, amount, **options):
        return await self.call(ToolCall("refund", {"amount": amount}), **options)

    async def refunds(self, *amounts, **options):
        return [await self.refund(amount, **options) for amount in amounts]

    async def ask(self, usage=None, *, text="hi", error=None, served_by=None, **request):
        async def reply():
            if error:
                raise error
            return ModelResult(call, "Hello.", usage=usage, model=served_by)

        call = ModelCall([Message("user", text)], **{"model": "acme-large", **request})
        return await self.call(call, body=reply)

    async def call(self, call, *, body=None, session=None, **tags):
        async def invoke(call):
            self.ran.append(call)
            return await body() if body else "ok"

        try:
            async with self.bus.run(session=session, tags=tags) as run:
                await run.call(call, invoke)
        except Denied as denied:
            self.denied = denied.verdict
            return denied.verdict.code
        return "ran"

    def account(self, subject=None):
        return self.cap.account(self.bus, subject)

    async def spent(self, subject=None):
        """What is used, once it is checked that no hold was left behind."""
        balance = await self.account(subject).balance()
        assert balance.holds == ()
        assert isinstance(balance.used, Decimal)
        return balance.used


class Flaky:
    """A store whose next updates fail "before" they land or "after", or "stall" or "hang" there."""

    def __init__(self, *faults):
        self.faults = list(faults)
        self.inner = open_store(":memory:")
        self.keys = self.inner.keys

    async def update(self, key, change, *, ttl=None):
        await anyio.lowlevel.checkpoint()
        fault = self.faults.pop(0) if self.faults else None
        if fault not in ("before", "stall"):
            value = await self.inner.update(key, change, ttl=ttl)
        if fault in ("stall", "hang"):
            await anyio.sleep_forever()
        if fault:
            raise ConnectionError("postgresql://me:hunter2@host")
        return value
