"""Puts a bus round the OpenAI Agents SDK. Use `GuardedRunner(bus)` in place of its `Runner`."""

from importlib.util import find_spec

from guardbus import ConfigError

if find_spec("agents") is None or find_spec("openai") is None:
    raise ConfigError(
        "guardbus_openai_agents needs the OpenAI Agents SDK. Install guardbus with its "
        'openai-agents extra: pip install ".[openai-agents]" in a checkout.'
    )

from ._result import denial
from ._runner import GuardedRunner
from ._state import answer, approval_request
from ._streamed import GuardedStream

__all__ = ["GuardedRunner", "GuardedStream", "answer", "approval_request", "denial"]
