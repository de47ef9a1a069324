"""The manual's Python runs as written, and finds what its text says."""

import re
from pathlib import Path

import numpy as np
import pytest
import sympy


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(page):
        text, names = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8"), {}
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
        return names

    return run


def test_the_tutorial_finds_its_law(run):
    names = run("tutorial.md")
    found, table = names["found"], names["table"]
    assert found.mean.free_symbols == set(sympy.symbols("rh cape"))
    assert np.std(np.log(names["again"].predict(table) / (names["p_wet"] * names["wet_mean"]))) < 0.05
    assert names["mine"].constants.set_index("name")["value"]["power"] == pytest.approx(0.5, abs=0.08)
    assert names["mine"].held_out.equation == pytest.approx(found.held_out.equation, abs=0.002)
    assert names["without"].held_out.equation > found.held_out.equation + 0.05


def test_the_page_on_refining_replays_its_steps(run):
    names = run("refining.md")
    assert names["again"].mean == names["refined"].mean


def test_the_page_on_the_gp_picks_the_family_that_it_names(run):
    names = run("gp.md")
    assert names["model"].likelihood_.name == "heteroscedastic-gaussian"
    assert np.abs(names["mean"] - np.sin(3 * names["grid"])).max() < 0.1


def test_the_page_on_priors_learns_what_it_says(run):
    names, (x, y) = run("priors.md"), sympy.symbols("x y")
    assert names["found"].predict({"dose": [0.0, 0.25]}) == pytest.approx(
        [0, 1.7 * (1 - np.exp(-0.325))], abs=0.08
    )
    assert [value for value, _ in names["model"].verdicts_[0].learned.values()] == pytest.approx(
        [0.3, 4], rel=0.15
    )
    assert float(names["flow"].potentials["psi"].subs({x: 1, y: 1})) == pytest.approx(
        np.sin(1) ** 2, abs=0.08
    )


def test_the_page_on_equations_finds_its_law(run):
    n, E, T = sympy.symbols("n E T")
    ratio = run("equations.md")["found"].mean / (n * sympy.exp(-E / T))
    assert float(sympy.simplify(ratio)) == pytest.approx(2.4, rel=0.01)


def test_the_page_on_units_finds_the_kinetic_energy(run):
    m, v = sympy.symbols("m v")
    assert float(run("units.md")["found"].mean / (m * v**2)) == pytest.approx(0.5 / 3.6**2, rel=0.03)
