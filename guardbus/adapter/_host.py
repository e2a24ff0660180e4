"""What an adapter says about its framework, once."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Coroutine, Iterable
from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec
from typing import Any

from guardbus._engine.chain import Chain
from guardbus._types.errors import ConfigError
from guardbus._types.events import ModelCall
from guardbus._types.hooks import PARAMETERS


@dataclass(frozen=True)
class Host:
    """A framework, as its adapter can guard it.

    `name` stands for the adapter in errors. `lacks` are the hooks that the adapter cannot honour.
    `can_pause` is False if no run can be stored and resumed, so that `approver="pause"` is refused.
    `signals` are the exceptions by which the framework steers its loop: they pass through
    unchanged, and are never retried. `spawn` starts a coroutine in a task of its own, as
    `asyncio.create_task` does; `Turn.stream` and `Turn.begin_tool` need it.
    """

    name: str
    _: KW_ONLY
    lacks: Collection[str] = ()
    can_pause: bool = True
    signals: tuple[type[Exception], ...] = ()
    spawn: Callable[[Coroutine[Any, Any, None]], object] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "lacks", hook_names(self.lacks, "lacks="))


def hook_names(hooks: Iterable[str], subject: str) -> frozenset[str]:
    if isinstance(hooks, str) or not isinstance(hooks, Iterable):
        raise ConfigError(f'{subject} takes a list of hooks, such as ["on_memory"].')
    listed = list(hooks)
    for hook in listed:
        if not isinstance(hook, str) or hook not in PARAMETERS:
            known = ", ".join(PARAMETERS)
            raise ConfigError(f"{subject} names {hook!r}, which is no hook. These are: {known}.")
    return frozenset(listed)


def unhonoured(chain: Chain, host: Host) -> dict[str, list[str]]:
    """The hooks that `host` cannot honour, each with the guards that are enforced on it."""
    links = {
        hook: chain.enforcing(hook)
        for hook in PARAMETERS
        if hook in host.lacks and hook != "gate"  # a gate only shows text early
    }
    if "before_model" in host.lacks:  # then a cap on tools works, but not one on model calls
        for reserver in chain.reservers[ModelCall]:
            link = reserver.reserve or reserver.settle
            if link and not link.shadow:
                links.setdefault("reserve" if reserver.reserve else "settle", []).append(link)
    return {
        hook: list(dict.fromkeys(link.name for link in enforced))
        for hook, enforced in links.items()
        if enforced
    }


def require_framework(distribution: str, oldest: str, *, extra: str, module: str = "") -> None:
    """Raise `ConfigError` unless the package `distribution` is installed, at `oldest` or later.

    Call it before importing the framework. `extra` is the guardbus extra that installs it.
    `module` is a top-level module of the package, which must be there too.
    """
    from importlib.metadata import PackageNotFoundError, version

    try:
        installed = version(distribution)
        if module and find_spec(module) is None:
            raise PackageNotFoundError(distribution)
    except PackageNotFoundError:
        problem = "it is not installed"
    else:
        if _release(installed) >= _release(oldest):
            return
        problem = f"{installed} is installed, on which guards would not be fully enforced"
    raise ConfigError(
        f"This adapter needs {distribution} {oldest} or later, but {problem}. Install guardbus "
        f'with its {extra} extra: pip install ".[{extra}]" in a checkout.'
    )


def _release(version: str) -> list[int]:
    return [*map(int, re.split(r"[^\d.]", version)[0].strip(".").split(".")), 0, 0][:3]
