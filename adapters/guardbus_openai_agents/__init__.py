"""guardbus for the OpenAI Agents SDK: use `GuardedRunner(bus)` in place of `Runner`."""

from guardbus.adapter import require_framework

require_framework("openai-agents", "0.25", extra="openai-agents", module="agents")

from ._answers import answer, approval_request, approvals  # noqa: E402
from ._ending import denial  # noqa: E402
from ._runner import GuardedRunner  # noqa: E402
from ._stream import GuardedStream  # noqa: E402

__all__ = ["GuardedRunner", "GuardedStream", "answer", "approval_request", "approvals", "denial"]
