"""Whose account a run spends from, and where that account is kept."""

from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from guardbus import ConfigError, Run, Store
from guardbus.stores import open_store

from ._ledger import subject_of

PER_RUN = ("run",)

# By the root run's id, so that a sub-agent finds it even from another bus.
_run_stores: WeakValueDictionary[str, Store] = WeakValueDictionary()


@dataclass(frozen=True)
class _KeptAlive:
    """Run state that keeps a run's in-memory store alive until the run is gone."""

    stores: list[Store] = field(default_factory=list)


def parse_per(per: object) -> tuple[str, ...]:
    if per is None:
        return ()
    names = per if isinstance(per, tuple) else (per,)
    if not (names and all(isinstance(name, str) and name for name in names)):
        raise ConfigError(
            'per= takes "run", "session", the name of a tag, a tuple such as ("tenant", '
            '"customer"), or None.'
        )
    if len(set(names)) < len(names) or ("run" in names and len(names) > 1):
        raise ConfigError(
            f'per={per!r} must name each tag once, and cannot combine "run" with others.'
        )
    return names


def locate(run: Run, per: tuple[str, ...]) -> tuple[Store, str]:
    """The store and the subject of the account that `run` spends from."""
    if per == PER_RUN:
        return _own_store(run.root), run.root.id
    if len(per) == 1:
        return run.store, _value(run, per[0])
    return run.store, subject_of([_value(run, name) for name in per])


def _value(run: Run, name: str) -> str:
    if name == "session":
        if not run.session_id:
            raise ConfigError(
                "A cap per session needs a session, and this run has none. See 'Sessions and tags' "
                "on your framework's page. In plain Python, pass session= to bus.run()."
            )
        return run.session_id
    if not (value := run.tags.get(name)):
        raise ConfigError(
            f"SpendCap(per={name!r}) needs the tag {name!r}, which this run lacks. Set it with "
            f"tags= on the adapter or on bus.run(), or with tag(session, {name}=...) on Agent "
            "Framework."
        )
    return value


def _own_store(root: Run) -> Store:
    if (store := _run_stores.get(root.id)) is None:
        store = _run_stores[root.id] = open_store(":memory:")
        root.state.get(_KeptAlive).stores.append(store)
    return store


def store_of_run(run_id: str) -> Store:
    """The store of a root run's accounts, or an empty store if the run has spent nothing."""
    return _run_stores.get(run_id) or open_store(":memory:")
