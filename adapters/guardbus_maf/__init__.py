"""The guardbus adapter for Microsoft Agent Framework (MAF).

To guard an agent, create it with `Agent(..., middleware=[middleware(bus)])`.
"""

from guardbus.adapter import require_framework

require_framework("agent-framework-core", "1.26", extra="maf")

from ._answers import answer, approvals  # noqa: E402
from ._ending import denial  # noqa: E402
from ._middleware import middleware, verify  # noqa: E402
from ._node import GuardNode  # noqa: E402
from ._session import tag  # noqa: E402

__all__ = ["GuardNode", "answer", "approvals", "denial", "middleware", "tag", "verify"]
