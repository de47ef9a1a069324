"""Compilation, and the elementary functions as polynomials without branches.

A loop that calls the C library takes one row at a time. These compile to vector instructions, which makes a
fit about twice as fast. They are right to about 1e-14.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zlib import crc32

import numba
import numpy as np
from numba.extending import register_jitable

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
# A double's fraction has this many bits, below an exponent with this bias.
_FRACTION_BITS, _BIAS = 52, 1023
# Adding this to a small whole number leaves that number in the low bits of the sum.
_SHIFTER = float(2**_FRACTION_BITS)
_SHIFTER_BITS = (_BIAS + _FRACTION_BITS) << _FRACTION_BITS
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
# Taylor coefficients, highest power first: of (eʳ − 1)/r; of atanh(s)/s and of sin(r)/r in the square.
_EXPM1 = tuple(1 / math.factorial(k) for k in range(12, 0, -1))
_ATANH = tuple(1 / k for k in range(19, 0, -2))
_SINE = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(19, 0, -2))
# The files whose code or numbers are compiled into the functions of others.
_SOURCES = (
    "../formulas/length",
    "fitting/elementary",
    "fitting/compiled",
    "builtin/grammar",
    "builtin/normal_form",
    "builtin/mutation",
)
_FINGERPRINT = crc32(b"".join((Path(__file__).parents[1] / f"{name}.py").read_bytes() for name in _SOURCES))


def jit(function: Callable[..., Any]) -> Any:
    """Compile a function on its first call, or load it from the package's cache or else the user's."""
    # The name is that of the cache's files. Numba itself notices changes only to the function's own file.
    function.__qualname__ += f"_{_FINGERPRINT}"
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:
        # Neither folder can be written.
        return numba.njit(nogil=True, **_OPTIONS)(function)


# For functions that only compiled code calls. Those that make no array need not count references to any.
allocating = register_jitable(**_OPTIONS)
inner = register_jitable(_nrt=False, **_OPTIONS)
inlined = register_jitable(_nrt=False, forceinline=True, **_OPTIONS)


@inlined
def _horner(coefficients: tuple[float, ...], x: Any) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@inlined
def _split_exp(x: float) -> tuple[Any, float]:
    """Return 2ᵏ and eʳ − 1, for x = k·log 2 + r. Beyond the doubles' range the first is 0 or infinite."""
    x = -709.0 if x < -709 else (709.7 if x > 709.7 else x)
    k = np.floor(x / math.log(2) + 0.5)
    r = x - k * math.log(2)
    bits = np.float64(k + (_SHIFTER + _BIAS)).view(np.int64) << _FRACTION_BITS
    return np.int64(bits).view(np.float64), r * _horner(_EXPM1, r)


@inlined
def exp(x: float) -> float:
    power, excess = _split_exp(x)
    return power * (1 + excess)


@inlined
def expm1(x: float) -> float:
    power, excess = _split_exp(x)
    return excess if power == 1 else power * (1 + excess) - 1


@inlined
def log(x: float) -> float:
    """Return k·log 2 + 2·atanh((m − 1)/(m + 1)), for x = 2ᵏ·m with m between √½ and √2."""
    bits = np.float64(x).view(np.int64) + ((_BIAS << _FRACTION_BITS) - _ROOT_HALF_BITS)
    k = np.int64(bits >> _FRACTION_BITS & 2047 | _SHIFTER_BITS).view(np.float64) - (_SHIFTER + _BIAS)
    m = np.int64((bits & (1 << _FRACTION_BITS) - 1) + _ROOT_HALF_BITS).view(np.float64)
    s = (m - 1) / (m + 1)
    finite = np.floor(k) * math.log(2) + 2 * s * _horner(_ATANH, s * s)
    return finite if 0 < x < math.inf else (-math.inf if x == 0 else (x if x > 0 else math.nan))


@inlined
def sin(x: float) -> float:
    k = np.floor(x / math.pi + 0.5)
    r = x - k * math.pi
    return (1 - 2 * k + 4 * np.floor(k / 2)) * r * _horner(_SINE, r * r)


@inlined
def cos(x: float) -> float:
    return sin(math.pi / 2 - abs(x))


@inlined
def tanh(x: float) -> float:
    fall = expm1(-2 * abs(x))
    return math.copysign(fall / (2 + fall), x)


@inlined
def logistic(x: float) -> float:
    return 1 / (1 + exp(-x))
