"""Times each guard of your chain, without using your store, observers or approver."""

from ._measure import measure
from ._result import Result

__all__ = ["Result", "measure"]
