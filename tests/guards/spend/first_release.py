"""A process that still runs the first release, as during a rolling deploy.

It reads and writes an account exactly as that release does, so it must stay as it is.
"""

from decimal import Decimal

HOUR = 3_600_000


class OldProcess:
    """For one account. `window` is a rolling one, in milliseconds."""

    def __init__(self, store, key, limit, clock, window=None):
        self._store, self._key, self._limit = store, key, Decimal(limit)
        self._clock, self._window = clock, window

    async def reserve(self, hold_id, amount):
        """Whether it was granted."""
        now, granted = self._now(), []
        lapses = "" if self._window is None else max(self._lapses(now), now + HOUR)

        def change(stored):
            _, used, buckets, holds = self._parse(stored)
            granted[:] = [used + _total(holds) + amount <= self._limit]
            if not granted[0]:
                return stored
            return _text(self._limit, used, buckets, [*holds, f"{hold_id}:{amount}:{now}:{lapses}"])

        ttl = self._window and (self._lapses(now + HOUR) - now) / 1000
        await self._store.update(self._key, change, ttl=ttl)
        return granted[0]

    async def settle(self, hold_id):
        def change(stored):
            limit, used, buckets, holds = self._parse(stored)
            own = [hold for hold in holds if hold.startswith(f"{hold_id}:")]
            amount = _total(own)
            if amount and self._window is not None:
                lapses, so_far = self._lapses(self._now()), 0
                if buckets and int(buckets[-1].split(":")[0]) >= lapses:
                    lapses, so_far = buckets.pop().split(":")
                buckets.append(f"{lapses}:{Decimal(so_far) + amount}")
            return _text(limit, used + amount, buckets, [h for h in holds if h not in own])

        await self._store.update(self._key, change)

    async def balance(self):
        """What is used and held, by the parsing of its `guardbus spend`."""
        _, used, _, holds = self._parse(await self._store.update(self._key, lambda same: same))
        for hold in holds:
            _, _, made, _ = hold.split(":")
            int(made)
        return used, _total(holds)

    def _parse(self, stored):
        version, limit, used, buckets, holds = (stored or "1||0||").split("|")
        assert version == "1"
        used, buckets, holds, now = Decimal(used), buckets.split(), holds.split(), self._now()
        while buckets and int(buckets[0].split(":")[0]) <= now:
            used -= Decimal(buckets.pop(0).split(":")[1])
        while self._window and holds and int(holds[0].rpartition(":")[2]) <= now:
            holds.pop(0)
        return limit, used, buckets, holds

    def _lapses(self, charged):
        width = -(-self._window // 30)
        return (charged // width + 1) * width + self._window

    def _now(self):
        return int(self._clock() * 1000)


def _total(holds):
    return sum(Decimal(hold.split(":")[1]) for hold in holds)


def _text(limit, used, buckets, holds):
    return f"1|{limit}|{used}|{' '.join(buckets)}|{' '.join(holds)}" if holds or used else None
