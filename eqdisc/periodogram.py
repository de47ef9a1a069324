"""The frequencies of the waves in unevenly spaced data, from the generalised Lomb–Scargle periodogram."""

import numpy as np
from scipy import fft

from eqdisc.arrays import Array

# A random subset of this many rows stands for more, and shows the same peaks.
_MAX_ROWS = 10_000
# Periods in the range, for each distinct x. Clustered x would otherwise ask for any number of them.
_MAX_PERIODS_PER_VALUE = 4
# Frequencies to a peak's half-width, which lets a parabola find its top to a hundredth of a period.
_OVERSAMPLING = 5
# Points of the mesh to the shortest period. The sums are then right to about (6 − 1)⁻⁴.
_MESH_POINTS = 6
# Rows: 1, t, t², t³. Columns: the cubic B-spline's weights for the mesh points at −1, 0, 1 and 2.
_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


def peak_frequencies(x: Array, values: Array, count: int, weights: Array | None = None) -> Array:
    """Return the angular frequencies ω at which a + b·cos ωx + c·sin ωx fits the values best, best first.

    There are at most `count`, each a local peak. They reach up to π over the lower quartile of the gaps in x,
    which on an even grid is the Nyquist frequency. Rows that are not finite are left out.

    Args:
        weights: Each row's weight in the sum of squares.
    """
    x, values, weights = _usable_rows(x, values, weights)
    periods = _resolvable_periods(x)
    if not periods or not np.ptp(values):
        return np.empty(0)
    span = np.ptp(x)
    steps = round(_OVERSAMPLING * periods)
    power = _power((x - x.min()) / span, values, weights / weights.sum(), steps + 1)
    left, middle, right = power[:-2], power[1:-1], power[2:]
    peaks = np.flatnonzero((middle > left) & (middle >= right))
    slope, curvature = (right - left)[peaks] / 2, (2 * middle - left - right)[peaks]
    shifts = slope / curvature
    best = np.argsort(-(middle[peaks] + slope * shifts / 2), kind="stable")[:count]
    return 2 * np.pi * np.minimum((peaks + 2 + shifts)[best] / _OVERSAMPLING, periods) / span


def _usable_rows(x: Array, values: Array, weights: Array | None) -> Array:
    """Return x, the values and the weights of the finite rows that have weight, or of a subset if many."""
    columns = [x, values, np.ones(len(x)) if weights is None else weights]
    if len(x) > _MAX_ROWS:
        subset = np.random.default_rng(0).choice(len(x), _MAX_ROWS, replace=False)
        columns = [np.asarray(column)[subset] for column in columns]
    table = np.array(columns, dtype=float)
    return table[:, np.isfinite(table).all(axis=0) & (table[2] > 0)]


def _resolvable_periods(x: Array) -> float:
    """Return the most periods in the range of x that its spacing can tell apart, or 0 if any wave fits."""
    gaps = np.diff(np.sort(x))
    # Values that differ by rounding alone are one value.
    gaps = np.sort(gaps[gaps > 4 * np.spacing(np.abs(x).max(initial=0))])
    if len(gaps) < 3:
        return 0.0
    return float(min(gaps.sum() / (2 * gaps[len(gaps) // 4]), _MAX_PERIODS_PER_VALUE * len(gaps)))


def _power(u: Array, values: Array, weights: Array, steps: int) -> Array:
    """Return the weighted variance that a wave explains, at each step of frequency. u spans [0, 1]."""
    values = values / np.abs(values).max()
    signal = _fourier_sums(u, weights * (values - weights @ values), steps)
    window = _fourier_sums(u, weights, 2 * steps)
    mean = window[:steps]
    # The centred e^(−iωu) has this variance and pseudo-variance, which give the axes of its ellipse.
    variance, pseudo_variance = 1 - np.abs(mean) ** 2, window[1::2] - mean**2
    signal = signal * np.exp(-0.5j * np.angle(pseudo_variance))
    # An axis vanishes at the Nyquist frequency, where the error of the sums must not pass for a wave.
    floor = 2 * (np.arange(1, steps + 1) / (steps * (_MESH_POINTS - 1))) ** 4 + 1e-12
    major = np.maximum((variance + np.abs(pseudo_variance)) / 2, floor)
    minor = np.maximum((variance - np.abs(pseudo_variance)) / 2, floor)
    return signal.real**2 / major + signal.imag**2 / minor


def _fourier_sums(u: Array, masses: Array, steps: int) -> Array:
    """Return Σ masses · exp(−2πi·k·u / oversampling) for k = 1 … steps, by an FFT on an even mesh."""
    size = fft.next_fast_len(_MESH_POINTS * steps, real=True)
    fractions, cells = np.modf(u * (size / _OVERSAMPLING))
    shares = np.vander(fractions, 4, increasing=True) @ _SPLINE * masses[:, None]
    points = (cells.astype(np.intp)[:, None] + np.arange(-1, 3)) % size
    spectrum = fft.rfft(np.bincount(points.ravel(), shares.ravel(), size))[1 : steps + 1]
    return spectrum / np.square(np.sinc(np.arange(1, steps + 1) / size) ** 2)
