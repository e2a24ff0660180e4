"""guardbus for Pydantic AI: `Agent(model, capabilities=[capability(bus)])`."""

from guardbus.adapter import require_framework

require_framework("pydantic-ai-slim", "2.82", extra="pydantic-ai")

from ._answers import answer, approvals  # noqa: E402
from ._capability import capability  # noqa: E402
from ._history import denial  # noqa: E402

__all__ = ["answer", "approvals", "capability", "denial"]
