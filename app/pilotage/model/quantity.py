"""Kubernetes quantities, read into whole numbers and written back for people."""

import re
from functools import lru_cache

from pilotage.model.errors import BadInput, quoted

MAX_LENGTH = 64
MAX_EXPONENT = 100
# Amounts saturate here, so that two of them still add up within 64 bits.
MAX_AMOUNT = 2**61

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_QUANTITY = re.compile(
    r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]))?"
)


def thousandths(quantity: object) -> int:
    """A quantity in thousandths, rounded away from zero as the API server stores it."""
    if isinstance(quantity, bool) or not isinstance(quantity, str | int | float):
        raise BadInput(f"{quoted(quantity)} is not a quantity")
    text = str(quantity).strip()
    if len(text) > MAX_LENGTH:
        raise BadInput(f"{quoted(text)} is longer than the {MAX_LENGTH} characters allowed")
    return _parse(text)


@lru_cache(maxsize=512)
def _parse(text: str) -> int:
    match = _QUANTITY.fullmatch(text)
    if not match or not (match[2] or match[3]):
        raise BadInput(f"{text!r} is not a quantity, such as 500m, 2 or 4Gi")
    sign, whole, fraction, exponent, suffix = match.groups("")
    if exponent and abs(int(exponent)) > MAX_EXPONENT:
        raise BadInput(f"{text!r} has an exponent beyond ±{MAX_EXPONENT}")
    digits = int(whole + fraction) << _BINARY.get(suffix, 0)
    power = 3 - len(fraction) + (int(exponent) if exponent else _DECIMAL.get(suffix, 0))
    size: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    return -size if sign == "-" else size


def in_units(resource: str, milli: int) -> int:
    """Thousandths of a resource, in the unit that scheduling counts it in."""
    return min(milli if resource == "cpu" else -(-milli // 1000), MAX_AMOUNT)


def parse_amount(resource: str, quantity: object) -> int:
    """A quantity of a resource: millicores for `cpu`, and whole units (bytes) for the rest."""
    return in_units(resource, thousandths(quantity))


def counts_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage", "storage") or resource.startswith(
        "hugepages-"
    )


def format_amount(resource: str, amount: int) -> str:
    """An amount as a quantity. Bytes are rounded down to three figures or more."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if counts_bytes(resource):
        for suffix, bits in reversed(_BINARY.items()):
            whole, rest = divmod(amount, 1 << bits)
            if whole >= 100 or (whole > 0 and not rest):
                return f"{whole}{suffix}"
    return str(amount)
