"""guardbus for the Claude Agent SDK: `async with guarded(options, bus) as client`."""

from guardbus.adapter import require_framework

require_framework("claude-agent-sdk", "0.2.205", extra="claude-agent")
require_framework("mcp", "2.4", extra="claude-agent")

from ._client import guarded  # noqa: E402
from ._messages import denial  # noqa: E402

__all__ = ["denial", "guarded"]
