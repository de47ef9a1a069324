"""Screening a wide table."""

import tracemalloc

import numpy as np

import eqdisc
from eqdisc.gp.selection import screening


def test_a_wide_table_gives_its_pure_interactions_in_little_memory(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (200, 200))
    y = x[:, 3] * x[:, 190] + x[:, 198] * x[:, 199] + rng.normal(0, 0.05, len(x))
    # Several blocks, as in a table ten times as wide.
    monkeypatch.setattr(screening, "_BLOCK_SCORES", 2**18)
    model = eqdisc.AdditiveGP("gaussian")
    tracemalloc.start()
    try:
        model.fit(x, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert {component.inputs for component in model.components_[:2]} == {("x3", "x190"), ("x198", "x199")}
    # At this rate, 5,000 columns take 1.5 GB.
    assert peak < 300_000 * x.shape[1]
