"""Sizes, counts and releases as people type them, and as people read them."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

from tflkit.errors import UsageError

_BYTE_UNITS = {"": 1, "b": 1, "byte": 1, "bytes": 1}
_BYTE_UNITS |= {f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)}
_BYTE_UNITS |= {f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)}
_COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9, "t": 10**12}
_QUANTITY = re.compile(r"\+?(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(e\+?\d{1,2})?\s*([a-z%]*)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+\s*(b|bytes)?")  # before a larger unit, a comma may be a decimal point


class Growth(NamedTuple):
    amount: Fraction
    is_relative: bool

    def allowed(self, size: int) -> int:
        return math.floor(self.amount * size / 100 if self.is_relative else self.amount)


def parse_size(setting: str, given: object) -> int:
    return _scaled(setting, given, _BYTE_UNITS, "a size, as in 500000, 2MB (decimal) or 2MiB (binary)")


def parse_count(setting: str, given: object) -> int:
    return _scaled(setting, given, _COUNT_UNITS, "a count, as in 500000, 300M or 1.5G")


def parse_growth(setting: str, given: object) -> Growth:
    if (quantity := _quantity(given)) and quantity[1] == "%":
        return Growth(quantity[0], True)
    return Growth(Fraction(_scaled(setting, given, _BYTE_UNITS, "a share or a size, as in 2% or 10KiB")), False)


def parse_release(setting: str, given: object) -> str:
    """A float is refused, since 2.10 would be 2.1."""
    if isinstance(given, str) and (release := re.fullmatch(r"v?(\d{1,4}(\.\d{1,4}){1,2})", given.strip().lower())):
        return release[1]
    raise UsageError(f"{setting} is {given!r}, but should be the text of a release, as in '2.14'.")


def size_text(size: int) -> str:
    """Rounded to three digits, in decimal units."""
    return _rounded(size, ("B", "kB", "MB", "GB", "TB"))


def count_text(count: int) -> str:
    return _rounded(count, ("", "k", "M", "G", "T")).strip()


def bytes_text(size: int) -> str:
    return f"{size:,} byte{'' if abs(size) == 1 else 's'}"


def share_text(part: int, whole: int, sign: str = "") -> str:
    return f"{part / whole:{sign}.1%}" if whole and abs(part) < 10**9 * abs(whole) else ""


def _rounded(number: int, units: tuple[str, ...]) -> str:
    for power, unit in enumerate(units):
        if 2 * abs(number) < 1999 * 1000**power:
            return f"{number / 1000**power:.3g} {unit}"
    return f"{number // 1000 ** (len(units) - 1):,} {units[-1]}"


def _quantity(given: object) -> tuple[Fraction, str] | None:
    text = str(given).strip().lower().replace("_", "")
    if _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    match = _QUANTITY.fullmatch(text)
    return match and (Fraction(match[1] + (match[2] or "")), match[3])


def _scaled(setting: str, given: object, units: dict[str, int], wanted: str) -> int:
    number, unit = _quantity(given) or (Fraction(), "?")
    if unit not in units or (units[unit] == 1 and number.denominator != 1):
        raise UsageError(f"{setting} is {given!r}, but should be {wanted}.")
    return math.floor(number * units[unit])
