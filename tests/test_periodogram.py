import numpy as np
import pytest

from eqdisc.periodogram import peak_frequencies


def residual_squares(x, y, weights, frequency):
    design = np.column_stack([np.ones_like(x), np.cos(frequency * x), np.sin(frequency * x)])
    root = np.sqrt(weights)
    return np.linalg.lstsq(design * root[:, None], y * root, rcond=None)[1][0]


@pytest.mark.parametrize("seed", range(3))
def test_the_first_peak_is_the_best_weighted_least_squares_wave(seed):
    rng = np.random.default_rng(seed)
    x, y, weights = rng.uniform(0, 1, 30), rng.normal(size=30), rng.uniform(0.2, 3, 30)
    peaks = peak_frequencies(x, y, 1000, weights)
    grid = np.arange(peaks.min(), peaks.max(), 0.2)
    least = min(residual_squares(x, y, weights, frequency) for frequency in grid)
    assert residual_squares(x, y, weights, peaks[0]) == pytest.approx(least, rel=2e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (3e5, 1.7e9), (-1e20, 1e21)])
def test_two_waves_come_back_strongest_first_at_any_scale(scale, offset):
    rng = np.random.default_rng(0)
    u = rng.uniform(0, 1, 200)
    y = scale * (5 + np.sin(40 * u) + 2 * np.cos(900 * u + 1) + 0.2 * rng.normal(size=200))
    assert peak_frequencies(offset + scale * u, y, 2) * abs(scale) == pytest.approx([900, 40], abs=0.7)


@pytest.mark.parametrize("frequency", [0.05, 1.0, 3.0, np.pi])
def test_an_even_grid_with_gaps_and_repeats_gives_no_aliases(frequency):
    x = np.random.default_rng(1).integers(0, 100, 300).astype(float)
    peaks = peak_frequencies(x, np.cos(frequency * x + 0.3), 50)
    assert peaks[0] == pytest.approx(frequency, abs=0.01)
    assert peaks.max() <= np.pi * (1 + 1e-12)


def test_a_long_series_keeps_its_wave():
    x = np.arange(1e6)
    assert peak_frequencies(x, np.sin(0.01 * x), 1) == pytest.approx([0.01], rel=1e-4)


@pytest.mark.parametrize(
    ("x", "y"), [([], []), ([1, 2, 3], [1, 5, 2]), ([2] * 9, range(9)), (range(9), [4] * 9), ([np.nan], [1])]
)
def test_data_that_can_show_no_wave_has_no_peaks(x, y):
    assert not len(peak_frequencies(np.array(x), np.array(y), 3))
