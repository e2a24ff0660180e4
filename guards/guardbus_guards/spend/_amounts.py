"""Exact amounts, whatever decimal context the application has set."""

import re
from decimal import ROUND_CEILING, Context, Decimal
from typing import TypeAlias

from guardbus import ConfigError

Number: TypeAlias = Decimal | int | float | str

ZERO = Decimal(0)

# Amounts are under 10**24 and have at most 18 places, so no sum of them needs this many digits.
_EXACT = Context(prec=64, rounding=ROUND_CEILING, traps=[])
_TOO_LARGE = Decimal(10**24)
_SMALLEST = Decimal("1e-18")
_NUMERAL = re.compile(r"[+-]?(\d{1,99}(\.\d{0,99})?|\.\d{1,99})([eE][+-]?\d{1,4})?", re.ASCII)

add = _EXACT.add
subtract = _EXACT.subtract
multiply = _EXACT.multiply


class Amount(Decimal):
    """A `Decimal` that `to_amount` has validated, so that it need not be checked again."""

    __slots__ = ()


def to_amount(value: object, *, signed: bool = False) -> Amount | None:
    """`value` as an amount, or None if it is not valid. Digits beyond 18 places round up."""
    if isinstance(value, float):
        numeral = float.__repr__(value)  # The 0.1 as written, not its binary neighbour.
        if 0.1 <= value < 1e23:  # Its 17 digits need no rounding.
            return Amount(numeral)
        amount = Decimal(numeral)
    elif isinstance(value, int):
        in_range = type(value) is not bool and (signed or value >= 0) and abs(value) < 10**24
        return Amount(value) if in_range else None
    elif isinstance(value, Decimal) or (isinstance(value, str) and _NUMERAL.fullmatch(value)):
        amount = Decimal(value)
    else:
        return None
    if not amount.is_finite() or amount.copy_abs() >= _TOO_LARGE or (amount < 0 and not signed):
        return None
    rounded = _EXACT.quantize(amount, _SMALLEST)
    return Amount((amount if amount == rounded else rounded) or ZERO)


def setting(value: object, what: str, *, signed: bool = False) -> Decimal:
    """Like `to_amount`, but for a configured number, so an invalid value raises `ConfigError`."""
    amount = to_amount(value, signed=signed)
    if amount is None:
        size = "under 1e24 in size" if signed else "from 0 to under 1e24"
        raise ConfigError(f'{what} must be a number {size}, such as 500 or "12.50", not {value!r}.')
    return Decimal(amount)


def plain(amount: Decimal) -> str:
    """Format `amount` with no exponent and no trailing zeros."""
    return format(_EXACT.normalize(amount), "f")
