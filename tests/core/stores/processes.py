"""Starts fresh processes cheaply: what they need is imported once, not in each of hundreds."""

import multiprocessing

_PRELOADED = [
    "pytest",
    "anyio._backends._asyncio",
    "guardbus.stores._sqlite",
    "guardbus.stores._postgres",
    "guardbus_maf.testing",
    "tests.core.stores.test_contract",
    "tests.guards.spend.workers",
]

if "forkserver" in multiprocessing.get_all_start_methods():
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(_PRELOADED)
else:
    processes = multiprocessing.get_context("spawn")
