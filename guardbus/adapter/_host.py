"""An adapter's declaration of its framework, and the check of the framework's version."""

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
    """Declares what an adapter can guard in its framework.

    Create one `Host` for the adapter, and pass it to `Options`.

    :ivar name: The name of the adapter in error messages.
    :ivar lacks: The hooks that the adapter cannot enforce. `Options` refuses a bus that needs such
        a hook, unless the user lists the hook in `unchecked`.
    :ivar can_pause: Whether the framework can save a run and resume it. If not, `Options` refuses a
        bus with `approver="pause"`.
    :ivar signals: The exceptions that the framework uses for control flow, such as a handoff. They
        pass through unchanged, and are never retried.
    :ivar spawn: A function that starts a coroutine in a new task, such as `asyncio.create_task`.
        `Turn.stream` and `Turn.begin_tool` need it.
    :raises ConfigError: If `lacks` is not a list of hook names.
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
    """Validate a list of hook names. `subject` names the argument in the error message."""
    if isinstance(hooks, str) or not isinstance(hooks, Iterable):
        raise ConfigError(f'{subject} takes a list of hooks, such as ["on_memory"].')
    listed = list(hooks)
    for hook in listed:
        if not isinstance(hook, str) or hook not in PARAMETERS:
            known = ", ".join(PARAMETERS)
            raise ConfigError(f"{subject} names the unknown hook {hook!r}. The hooks are: {known}.")
    return frozenset(listed)


def unhonoured(chain: Chain, host: Host) -> dict[str, list[str]]:
    """Map each hook that the adapter cannot enforce to the guards that need that hook."""
    links = {
        hook: chain.enforcing(hook)
        for hook in PARAMETERS
        if hook in host.lacks and hook != "gate"  # without a gate, text is only shown later
    }
    if "before_model" in host.lacks:  # a cap on model calls cannot work either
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
    """Check that a framework is installed and recent enough. Call this before you import it.

    :param distribution: The name of the framework's package, as pip knows it.
    :param oldest: The oldest version that the adapter supports.
    :param extra: The guardbus extra that installs the framework. The error message names it.
    :param module: A top-level module of the framework, which must be present too.
    :raises ConfigError: If the framework is missing or too old.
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
        problem = f"{installed} is installed, and guards cannot be fully enforced on that version"
    raise ConfigError(
        f"This adapter needs {distribution} {oldest} or later, but {problem}. Install guardbus "
        f'with its {extra} extra: pip install ".[{extra}]" in a checkout.'
    )


def _release(version: str) -> list[int]:
    return [*map(int, re.split(r"[^\d.]", version)[0].strip(".").split(".")), 0, 0][:3]
