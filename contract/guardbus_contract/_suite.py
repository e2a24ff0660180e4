"""Makes a pytest class of the rules. It needs no plugin, conftest or pytest setting."""

import asyncio
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any

import pytest

from guardbus import ConfigError
from guardbus_contract.driver import Driver

Test = Callable[..., Any]

_RULES = "guardbus_contract.rules"
pytest.register_assert_rewrite(_RULES)


def suite(drivers: Iterable[Driver]) -> type:
    """Make a pytest class that runs every contract test on each driver.

    Assign the class to a name in a test file, as in `TestContract = suite([driver])`. It needs no
    pytest plugin or setting.

    :param drivers: One driver for each way that the framework runs, such as streamed and not.
    :return: The test class.
    :raises ConfigError: If `drivers` is empty.
    """
    drivers = list(drivers)
    if not drivers:
        raise ConfigError("suite() has no driver to test. Pass a list of Driver objects.")
    # A rule's first parameter says which drivers it is for.
    audiences = {
        "host": drivers,
        "streaming_host": [driver for driver in drivers if driver.streamed],
        "adapters_host": list({driver.adapter: driver for driver in reversed(drivers)}.values()),
    }
    tests = {}
    for name, rule in _rules():
        argument = next(iter(inspect.signature(rule).parameters))
        if hosts := audiences[argument]:
            on_each = pytest.mark.parametrize(argument, hosts, ids=lambda host: host.name)
            tests[name] = staticmethod(on_each(_blocking(rule)))
    return type("TestContract", (), {"__test__": True, **tests})


def _rules() -> Iterator[tuple[str, Test]]:
    for found in pkgutil.iter_modules(importlib.import_module(_RULES).__path__):
        for name, rule in vars(importlib.import_module(f"{_RULES}.{found.name}")).items():
            if name.startswith("test_"):
                yield name, rule


def _blocking(rule: Test) -> Test:
    """Make an async test blocking, so that it works whichever async plugin the project uses."""

    @wraps(rule)
    def test(**arguments: Any) -> None:
        lost: list[dict[str, Any]] = []
        with asyncio.Runner() as runner:
            runner.get_loop().set_exception_handler(lambda _, report: lost.append(report))
            runner.run(rule(**arguments))
        assert not lost, f"An error in a task or callback reached nobody: {lost}"

    return test
