"""guardbus for Semantic Kernel: `agent = guarded(ChatCompletionAgent(...), bus)`."""

from guardbus.adapter import require_framework

require_framework("semantic-kernel", "1.45", extra="semantic-kernel")

from ._agent import guarded  # noqa: E402
from ._history import denial  # noqa: E402

__all__ = ["denial", "guarded"]
