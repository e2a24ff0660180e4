"""What a benchmark's process runs. A new process cannot import it from `__main__`."""

from importlib import import_module

from ._table import skipped

_ON_AGENT_FRAMEWORK = ("hops", "agent", "scaling", "streams", "soak")


def measure(topic: str, quick: bool) -> list[dict]:
    if topic in _ON_AGENT_FRAMEWORK and (missing := skipped("agent_framework")):
        return missing
    return import_module(f".{topic}", __package__).measure(quick)
