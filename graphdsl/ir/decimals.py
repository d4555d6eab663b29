"""Decimal text and floats: which whole number, if any, a float was written for."""

from __future__ import annotations

import sys
from decimal import Decimal

_ALL_INTEGERS_BELOW = 2**sys.float_info.mant_dig


class Rounded(float):
    """A float that is a whole number only by rounding, as 1.00000000000000000001 is."""

    __slots__ = ()


def read(text: str) -> float:
    """Returns the nearest float, marked if it would pass for a whole number that `text` is not."""
    number = float(text)
    if len(text) > sys.float_info.dig and is_whole(number):
        digits = text if number else text.lower().partition("e")[0]  # any exponent may be written
        return number if Decimal(digits) == Decimal(number) else Rounded(number)
    return number


def is_whole(number: float) -> bool:
    """True if the float stands for one integer beyond doubt.

    From 2**53 on, several integers share a float, so only a round one such as 1e18 does.
    """
    if type(number) is Rounded or not number.is_integer():
        return False
    if abs(number) < _ALL_INTEGERS_BELOW:
        return True
    return len(str(abs(int(number))).rstrip("0")) <= sys.float_info.dig
