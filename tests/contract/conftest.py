import importlib
import pkgutil

import pytest

from . import drivers

DRIVERS = [
    driver
    for module in pkgutil.iter_modules(drivers.__path__)
    for driver in importlib.import_module(f"{drivers.__name__}.{module.name}").DRIVERS
]
STREAMED = [driver for driver in DRIVERS if driver.streamed]


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the frameworks need it


@pytest.fixture(params=DRIVERS, ids=lambda driver: driver.name)
def host(request):
    return request.param


@pytest.fixture(params=STREAMED, ids=lambda driver: driver.name)
def streaming_host(request):
    return request.param
