"""Times your own chain, guard by guard, away from your store, observers and approver."""

from ._measure import measure
from ._result import Result

__all__ = ["Result", "measure"]
