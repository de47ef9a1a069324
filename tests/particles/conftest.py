import numpy as np
import pytest

from eqdisc.particles import InteractionGP, milling
from tests.particles.made import blurred


@pytest.fixture(scope="package")
def clean_milling():
    return milling().tracks([0, 2.5, 5], runs=3)


@pytest.fixture(scope="package")
def noisy_milling(clean_milling):
    table = clean_milling.copy()
    table[["ax", "ay"]] += 0.1 * np.random.default_rng(0).standard_normal((len(table), 2))
    return table


@pytest.fixture(scope="package")
def milling_positions():
    return milling().tracks(np.arange(0, 8, 0.05), positions_only=True)


@pytest.fixture(scope="package")
def filmed_milling(milling_positions):
    return blurred(milling_positions, 0.002)


@pytest.fixture
def morse(clean_milling):
    return InteractionGP(order=2, force="self-propelled").fit(clean_milling)
