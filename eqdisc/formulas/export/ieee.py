"""Functions that give infinity or NaN where Python's own would raise, as C and Fortran do.

A Python export copies those that it needs.
"""

import math


def exp(x: float) -> float:
    return math.inf if x > 709.782712893384 else math.exp(x)


def floor(x: float) -> float:
    return x // 1.0


def log(x: float) -> float:
    return math.log(x) if x > 0 else -math.inf if x == 0 else math.nan


def sqrt(x: float) -> float:
    return math.sqrt(x) if x >= 0 else math.nan


def sin(x: float) -> float:
    return math.sin(x) if math.isfinite(x) else math.nan


def cos(x: float) -> float:
    return math.cos(x) if math.isfinite(x) else math.nan


def asin(x: float) -> float:
    return math.asin(x) if abs(x) <= 1 else math.nan


def power(x: float, y: float) -> float:
    if -math.inf < x < 0 and y % 1 > 0:
        return math.nan
    try:
        return math.pow(x, y)
    except (OverflowError, ValueError):
        return math.copysign(math.inf, x) if y % 2 == 1 else math.inf
