"""The rational numbers that floats stand for, so that rounding does not break a tie."""

import math
from fractions import Fraction

import numpy as np


def intended(number: np.floating) -> Fraction:
    """The plainest number that rounds to this float: 1/10 for 0.1, and 1/3 for 1/3.

    Decimals of k places lie 10⁻ᵏ apart, and fractions with denominators up to q about 1/q². The
    sparser the kind, the less likely it is to round to the float by chance. The float's own value
    is kept unless another kind is clearly sparser than floats are.
    """
    stored, gap = Fraction(float(number)), 2 * float(np.spacing(abs(number / 2)))
    last_bit = (stored.numerator & -stored.numerator) / stored.denominator
    best, spacing = stored, max(8 * gap, last_bit / 16)
    decimal = np.format_float_scientific(number, trim="-")
    digits, _, exponent = decimal.partition("e")
    if (apart := 10.0 ** (int(exponent) - len(digits.partition(".")[2]))) > spacing:
        best, spacing = Fraction(decimal), apart
    # Each fraction that fits by chance would lengthen every integer of the game.
    if 0 < (spacing := max(spacing, 256 * gap)) < 1:
        fraction = stored.limit_denominator(int(spacing**-0.5))
        if type(number)(float(fraction)) == number:
            return fraction
    return best


def as_integers(table: np.ndarray) -> np.ndarray:
    """The intended numbers times their common denominator, as Python's integers."""
    numbers, places = np.unique(table, return_inverse=True)
    whole = (numbers == np.round(numbers)) & (np.abs(numbers) <= 2 ** np.finfo(table.dtype).nmant)
    exact = [
        int(x) if is_whole else intended(x) for x, is_whole in zip(numbers, whole, strict=True)
    ]
    common = math.lcm(*(x.denominator for x in exact))
    integers = np.array([x.numerator * (common // x.denominator) for x in exact], object)
    return integers[places].reshape(table.shape)
