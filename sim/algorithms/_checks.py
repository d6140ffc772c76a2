"""Argument checks. Each returns the value, or raises ValueError naming the argument."""

from math import inf


def positive(name: str, value: float) -> float:
    if not (isinstance(value, int | float) and 0 < value < inf):
        raise ValueError(f"{name} must be a finite number above 0, not {value!r}")
    return value


def at_least(name: str, value: float, minimum: float = 0) -> float:
    if not (isinstance(value, int | float) and minimum <= value < inf):
        raise ValueError(f"{name} must be a finite number of at least {minimum}, not {value!r}")
    return value


def whole(name: str, value: int, minimum: int = 1) -> int:
    if not (isinstance(value, int) and value >= minimum):
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return value


def share(name: str, value: float) -> float:
    if not (isinstance(value, int | float) and 0 < value <= 1):
        raise ValueError(f"{name} must be above 0 and at most 1, not {value!r}")
    return value
