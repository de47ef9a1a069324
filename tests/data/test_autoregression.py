"""Autoregressions against dense covariance matrices."""

import numpy as np
import pytest
from scipy import linalg, signal, stats

from eqdisc.data.autoregression import Autoregression


def test_the_filter_and_the_covariance_are_those_of_the_yule_walker_correlations():
    first, second = 0.8, -0.4
    correlations = [1.0, first]
    for _ in range(28):
        correlations.append(first * (1 - second) * correlations[-1] + second * correlations[-2])
    dense, process = linalg.toeplitz(correlations), Autoregression(np.arange(30), (first, second))
    white, design = process.whiten(np.eye(30)), np.random.default_rng(0).normal(size=(3, 30))
    assert white @ white.T == pytest.approx(np.linalg.inv(dense), abs=1e-10)
    assert process.covariance(design) == pytest.approx(design @ dense @ design.T)
    assert process.design_effect == pytest.approx(2 * sum(correlations) - 1, rel=1e-3)


def test_the_evidence_is_the_ratio_of_normal_likelihoods_with_a_fresh_start_after_a_gap():
    errors = 3 * signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=200))
    process = Autoregression.fit(errors, np.r_[:120, 500:580])
    assert process.partials == pytest.approx((0.7,), abs=0.1)
    dense = linalg.block_diag(*(linalg.toeplitz(process.partials[0] ** np.arange(n)) for n in (120, 80)))
    assert process.covariance(np.eye(200)) == pytest.approx(dense)
    dependent = stats.multivariate_normal(cov=dense * (errors @ np.linalg.solve(dense, errors)) / 200)
    ratio = dependent.logpdf(errors) - stats.norm(0, np.sqrt(np.mean(errors**2))).logpdf(errors).sum()
    assert process.log_evidence == pytest.approx(ratio - np.log(200) / 2 - 2)


def test_white_noise_has_no_process():
    noise = np.random.default_rng(0).normal(size=(300, 100))
    assert sum(Autoregression.fit(errors, np.arange(100)).order > 0 for errors in noise) <= 3


def test_reml_undoes_the_bias_that_a_fitted_trend_leaves():
    design, plain, restricted = np.vander(np.linspace(-1, 1, 80), 3).T, [], []
    for shocks in np.random.default_rng(0).normal(size=(100, 300)):
        errors = signal.lfilter([1], [1, -0.8], shocks)[-80:]
        errors -= np.linalg.lstsq(design.T, errors, rcond=None)[0] @ design
        plain.append((process := Autoregression.fit(errors, np.arange(80))).partials[0])
        restricted.append(process.restricted(errors, design).partials[0])
    assert np.median(plain) < 0.74
    assert np.median(restricted) == pytest.approx(0.8, abs=0.03)
