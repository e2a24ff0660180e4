"""guardbus for Microsoft Agent Framework: `Agent(..., middleware=[middleware(bus)])`."""

from importlib.util import find_spec

from guardbus import ConfigError

if find_spec("agent_framework") is None:
    raise ConfigError(
        "guardbus_maf needs Microsoft Agent Framework. Install guardbus with its maf extra: "
        'pip install ".[maf]" in a checkout.'
    )

from ._denial import denial
from ._middleware import middleware, verify
from ._node import GuardNode
from ._pause import answer
from ._session import tag

__all__ = ["GuardNode", "answer", "denial", "middleware", "tag", "verify"]
