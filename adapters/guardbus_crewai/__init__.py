"""guardbus for CrewAI: `crew = guarded(Crew(...), bus)`."""

from guardbus.adapter import require_framework

require_framework("crewai", "1.15.44", extra="crewai")

from ._crew import guarded  # noqa: E402
from ._history import denial  # noqa: E402

__all__ = ["denial", "guarded"]
