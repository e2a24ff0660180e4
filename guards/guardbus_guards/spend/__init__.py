"""Spending limits that are enforced across calls, processes, machines and crashes."""

from ._account import Account, Balance, Hold, accounts
from ._cap import SpendCap
from ._meters import Meter, ModelCalls, ToolAmount, ToolCalls
from ._model_meters import ModelCost, Tokens
from ._renames import carry_over

__all__ = [
    "Account",
    "Balance",
    "Hold",
    "Meter",
    "ModelCalls",
    "ModelCost",
    "SpendCap",
    "Tokens",
    "ToolAmount",
    "ToolCalls",
    "accounts",
    "carry_over",
]
