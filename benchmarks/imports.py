"""What an import costs in a new interpreter, and whether it loads anything heavy."""

import json
import os
import statistics
import subprocess
import sys
import tempfile

from ._table import show
from ._timing import figure

HEAVY = (
    *("pydantic", "structlog", "tenacity", "psycopg", "opentelemetry"),
    *("httpx", "httpx2", "aiohttp", "requests", "urllib3"),
    *("agent_framework", "agent_hooks", "agents", "langchain", "langchain_core", "langgraph"),
)
STATEMENTS = (
    "import guardbus, guardbus_guards",
    "from guardbus import Bus",
    "from guardbus_guards import PII, Retry, SpendCap, Timeout",
)

_SCRIPT = """
import sys, time
started = time.process_time()
{statement}
seconds, modules = time.process_time() - started, list(sys.modules)
import json
print(json.dumps([seconds, modules]))
"""


def import_cost(statement: str, rounds: int, cache: str) -> dict:
    """The first round only fills `cache` with bytecode, which an installed package has."""
    environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", _SCRIPT.format(statement=statement)]
    outputs = [subprocess.check_output(command, env=environment) for _ in range(rounds + 1)]
    results = [json.loads(output) for output in outputs[1:]]
    heavy = [name for name in HEAVY if name in results[0][1]]
    return {
        "statement": statement,
        "cpu_ms": figure(statistics.median(seconds for seconds, _ in results) * 1000),
        "heavy_modules": heavy or "none",
        "target": "none",
        "met": not heavy,
    }


def measure(quick: bool) -> list[dict]:
    with tempfile.TemporaryDirectory() as cache:
        return [import_cost(statement, 1 if quick else 7, cache) for statement in STATEMENTS]


if __name__ == "__main__":
    show(measure)
