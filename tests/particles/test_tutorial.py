import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest


def test_the_tutorial_runs_and_finds_what_it_says(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs/particles-tutorial.md").read_text(encoding="utf-8")
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    found = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), found)
    parameters = [found["model"].parameters[name] for name in ("gamma", "beta", "measurement_sd")]
    assert parameters == pytest.approx([1.5, 0.5, 0.001], rel=0.05)
    assert found["formula"](found["r"]) == pytest.approx(found["truth"].phi(found["r"]), rel=0.02)
    assert np.abs(found["x"] - found["truth"].simulate(found["x0"], None, found["t"])[0]).max() < 0.02
    assert {path.name for path in tmp_path.iterdir()} == {"phi.png", "report.html", "milling.eqdisc"}
