"""Whose account a run spends from, and where that account is kept."""

from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from guardbus import ConfigError, Run, Store
from guardbus.stores import open_store

# By the root run's id, so that a sub-agent finds it even from another bus.
_run_stores: WeakValueDictionary[str, Store] = WeakValueDictionary()


@dataclass(frozen=True)
class _KeptAlive:
    stores: list[Store] = field(default_factory=list)


def locate(run: Run, per: str | None) -> tuple[Store, str]:
    """The store and the subject of the account that `run` spends from."""
    if per is None:
        return run.store, ""
    if per == "run":
        return _own_store(run.root), run.root.id
    if per == "session":
        if not run.session_id:
            raise ConfigError('SpendCap(per="session") needs a session. Pass one to the run.')
        return run.store, run.session_id
    if not (subject := run.tags.get(per)):
        raise ConfigError(
            f"SpendCap(per={per!r}) needs the tag {per!r}, which this run lacks. Set it with "
            f"tags= on the adapter or on bus.run(), or with tag(session, {per}=...) on Agent "
            "Framework."
        )
    return run.store, subject


def _own_store(root: Run) -> Store:
    if (store := _run_stores.get(root.id)) is None:
        store = _run_stores[root.id] = open_store(":memory:")
        root.state.get(_KeptAlive).stores.append(store)
    return store


def store_of_run(run_id: str) -> Store:
    """Where a root run's budgets are; an empty store if it has spent nothing."""
    return _run_stores.get(run_id) or open_store(":memory:")
