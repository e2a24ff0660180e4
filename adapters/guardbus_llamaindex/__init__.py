"""guardbus for LlamaIndex: `agent = guarded(FunctionAgent(...), bus)`."""

from guardbus.adapter import require_framework

require_framework("llama-index-core", "0.14.26", extra="llamaindex")
require_framework("llama-index-workflows", "2.26", extra="llamaindex")

from ._agent import guarded  # noqa: E402
from ._history import denial  # noqa: E402
from ._pause import answer, approvals  # noqa: E402
from ._tools import as_tool  # noqa: E402

__all__ = ["answer", "approvals", "as_tool", "denial", "guarded"]
