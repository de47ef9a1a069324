import json

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import eqdisc
from eqdisc import priors as p
from eqdisc.cli import main
from eqdisc.errors import InputError
from eqdisc.formulas.evaluation import derivative, evaluate
from eqdisc.formulas.operators import FUNCTIONS
from eqdisc.formulas.parsing import parse

FLOW = p.DivergenceFree({"u": "x", "v": "y"})


def table(field, rows, names="xy"):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({name: rng.uniform(-2, 2, rows) for name in names})
    return x.assign(
        **{name: one + 0.1 * rng.normal(size=rows) for name, one in zip("uvw", field(**x), strict=False)}
    )


def slope(expression, name):
    return sum(expression.diff(one) for one in expression.free_symbols if one.name == name)


def cells(x, y):
    return 1.3 * np.sin(x) * np.cos(1.3 * y) + 0.5, -np.cos(x) * np.sin(1.3 * y)


@pytest.fixture(scope="module")
def flow():
    return eqdisc.discover_field(table(cells, 40), [FLOW], engine="builtin")


def test_a_flow_derives_from_its_stream_function(flow):
    psi, new = flow.potentials["psi"], table(cells, 300) * 0.9
    assert sympy.simplify(slope(psi, "y") - flow.equations["u"]) == 0
    assert sympy.simplify(slope(psi, "x") + flow.equations["v"]) == 0
    assert pytest.approx(np.array(cells(new.x, new.y)), abs=0.1) == flow.predict(new).to_numpy().T
    assert not flow.prior_checks.contradicted.any()


def test_no_draw_of_the_gp_has_a_net_flux_through_a_circle(flow):
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    draws = flow.model.draws(pd.DataFrame(0.3 + normals, columns=["x", "y"]), 5, seed=0)
    assert (draws * normals).sum(axis=2).mean(axis=1) == pytest.approx(0, abs=1e-6)
    assert draws.std(axis=0).mean() > 0.01


def test_a_force_is_the_gradient_of_a_potential_that_takes_its_own_priors():
    data = table(lambda x, y: (x**3 - x + y, x), 40)
    found = eqdisc.discover_field(
        data, [p.CurlFree({"u": "x", "v": "y"}), p.Value({"x": 0, "y": 0}, 2)], engine="builtin"
    )
    phi = sympy.lambdify(sorted(found.potentials["phi"].free_symbols, key=str), found.potentials["phi"])
    assert phi(0.0, 0.0) == pytest.approx(2, abs=1e-6)
    assert phi(data.x, data.y).to_numpy() == pytest.approx(
        2 + data.x**4 / 4 - data.x**2 / 2 + data.x * data.y, abs=0.15
    )


def test_a_symmetric_potential_can_have_terms_with_inner_constants():
    def force(x, y):
        return 0.8 * x - 1.54 * np.sin(1.4 * x) * y, 1.1 * np.cos(1.4 * x) + 0.9 * y**2

    data = table(force, 80)
    found = eqdisc.discover_field(data, [p.CurlFree({"u": "x", "v": "y"}), p.Even("x")], engine="builtin")
    assert pytest.approx(np.array(force(data.x, data.y)), abs=0.15) == found.predict(data).to_numpy().T


def test_a_flow_in_three_dimensions_has_no_divergence():
    data = table(lambda x, y, z: (x + z, np.sin(x), y - z), 40, "xyz")
    found = eqdisc.discover_field(data, ["DivergenceFree({u: x, v: y, w: z})"], engine="builtin")
    assert sympy.simplify(sum(map(slope, found.equations.values(), "xyz"))) == 0
    assert np.std((found.predict(data) - data[["u", "v", "w"]]).to_numpy()) < 0.12


def test_the_command_warns_of_a_source_and_saves_each_component(tmp_path, capsys):
    table(lambda x, y: (x, y), 40).to_csv(path := tmp_path / "flow.csv", index=False)
    out = str(tmp_path / "out")
    assert not main(
        [
            "field",
            str(path),
            "--prior",
            "DivergenceFree({U: x, V: y})",
            "--engine",
            "builtin",
            "--out",
            out,
            "--json",
        ]
    )
    assert json.loads(capsys.readouterr().out)["priors"][0]["contradicted"]
    assert main(["predict", out, str(path)]) == 1
    assert "--target" in capsys.readouterr().err
    assert not main(["predict", out, str(path), "--target", "v", "--out", str(tmp_path / "v.csv")])
    assert pd.read_csv(tmp_path / "v.csv").predicted_v.to_numpy() == pytest.approx(
        eqdisc.load(out).predict(path).v
    )


def test_a_saved_field_predicts_as_it_did(flow, tmp_path):
    flow.save(tmp_path / "flow.eqdisc")
    loaded, new = eqdisc.load(tmp_path / "flow.eqdisc"), table(cells, 20)
    assert loaded.summary() == flow.summary()
    assert loaded.model.predict(new).to_numpy() == pytest.approx(flow.model.predict(new).to_numpy(), abs=1e-8)


def test_a_field_and_a_single_target_each_point_to_the_other():
    with pytest.raises(InputError, match="discover_field"):
        eqdisc.discover(table(cells, 30), "u", priors=[FLOW], engine="builtin")
    with pytest.raises(InputError, match="exactly one"):
        eqdisc.discover_field(table(cells, 30), [p.Even("x")])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(sorted(FUNCTIONS)), st.sampled_from(["x*z", "x**z", "z**x", "1/(2 + x)", "x**2 + z/4"])
)
def test_a_derivative_matches_a_difference_quotient(function, inner):
    tree, x, z = parse(f"x*{function}({inner})", "xz"), np.array([0.3, 0.7]), np.array([0.6, 0.2])
    above, below = (evaluate(tree, {"x": x + step, "z": z}) for step in (1e-6, -1e-6))
    assert evaluate(derivative(tree, "x"), {"x": x, "z": z}) == pytest.approx(
        (above - below) / 2e-6, abs=1e-6
    )


def test_a_field_has_a_status_and_refuses_a_bad_effort_at_once(flow):
    assert flow.status == flow.to_dict()["status"] == "law" and flow.summary().startswith("A law: ")
    with pytest.raises(InputError, match="no effort"):
        eqdisc.discover_field("absent.csv", [FLOW], effort="hard")
