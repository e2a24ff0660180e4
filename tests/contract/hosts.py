"""Finds the drivers. Each module in `drivers/` has a list `DRIVERS` for one host.

A host whose framework is not installed is left out. `GUARDBUS_HOSTS=maf,langchain` selects hosts
by the names of those modules, and makes the absence of any of them an error.
"""

import importlib
import os
import pkgutil

import pytest

from . import drivers

SELECTED = os.environ.get("GUARDBUS_HOSTS", "").replace(",", " ").split()
HOSTS = SELECTED or [module.name for module in pkgutil.iter_modules(drivers.__path__)]
FOUND, MISSING = {}, {}

for name in HOSTS:
    try:
        FOUND[name] = importlib.import_module(f"{drivers.__name__}.{name}").DRIVERS
    except ModuleNotFoundError as error:
        if SELECTED or not error.name or error.name.startswith(("guardbus", "tests")):
            raise
        MISSING[name] = error.name

DRIVERS = [driver for found in FOUND.values() for driver in found]


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the frameworks need it


@pytest.fixture(params=DRIVERS, ids=lambda driver: driver.name)
def host(request):
    """For tests outside the suite that run on every host."""
    return request.param
