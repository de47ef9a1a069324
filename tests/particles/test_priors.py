"""Priors on kernels. The tracks are made by brute force, and the checks use grids of their own."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import eqdisc
from eqdisc.cli import main
from eqdisc.errors import InputError
from eqdisc.particles import InteractionGP, lennard_jones
from eqdisc.particles.distil.scoring import KernelScorer
from eqdisc.particles.distil.search import broken_line
from eqdisc.particles.inference.constraints import KernelConstraints
from eqdisc.particles.simulate.learned import posterior_draw
from eqdisc.priors import Even, Monotonic, Value, ZeroBeyond
from tests.particles.made import bump, pair_rate, snapshots, table

R = np.linspace(0.05, 3.8, 3001)
TRUE = [Monotonic("r"), Value({"r": [0, 1.1]}, [-3, bump(1.1)])]


def tracks(kernel=bump, frames=4, noise=0.1):
    return snapshots(lambda x, v: pair_rate(x, kernel), frames=frames, noise=noise)


def fitted(priors, data=None, **options):
    options = {"order": 2, "force": "none", "alignment": False} | options
    return InteractionGP(priors=priors, **options).fit(tracks() if data is None else data)


def deepest_fall(values):
    return (np.maximum.accumulate(values) - values).max()


def ramp(r):
    return (r < 1.5) * (2 - r)


@pytest.fixture(scope="module")
def bound():
    return fitted(TRUE)


def test_values_and_a_direction_hold_in_the_mean_and_in_every_draw(bound):
    assert deepest_fall(fitted([]).phi(R)) > 1e-3
    assert deepest_fall(bound.phi(R)) < 1e-6
    mean, sd = bound.phi([0, 1.1], return_std=True)
    assert mean == pytest.approx([-3, bump(1.1)], abs=1e-9)
    assert sd.max() < 1e-5
    rng = np.random.default_rng(0)
    draws = [posterior_draw(bound.law_, rng)[0][0] for _ in range(10)]
    assert [draw(1.1) for draw in draws] == pytest.approx([bump(1.1)] * 10, abs=1e-6)
    assert max(deepest_fall(draw(R)) for draw in draws) < 1e-5
    assert np.std([draw(0.5) for draw in draws]) > 0.02


def test_a_value_gives_the_posterior_of_the_exact_gp_with_one_more_observation():
    data, at = tracks(frames=2, noise=0.03), 0.7
    model = fitted([Value({"r": at}, -2)], data)
    posterior, x = model.law_.constrained.posterior, data[["x", "y"]].to_numpy().reshape(2, 10, 2)
    separations = x[:, None] - x[:, :, None]
    r = np.append(np.linalg.norm(separations, axis=-1).ravel(), at)
    sums = np.einsum("nm,njd->ndmj", np.eye(20), separations.reshape(20, 10, 2) / 10).reshape(40, 200)
    rows = np.vstack([np.pad(sums, ((0, 0), (0, 1))), np.eye(201)[-1]])
    covariance, wanted = posterior.priors[0].covariance, np.array([0.3, 1.0, 2.0])
    gram = rows @ covariance(r, r) @ rows.T + np.diag([*[posterior.sigma**2] * 40, 0])
    weights = np.linalg.solve(gram, [*data[["ax", "ay"]].to_numpy().ravel(), -2])
    assert model.phi(wanted) == pytest.approx(covariance(wanted, r) @ rows.T @ weights, abs=2e-3)


def test_a_direction_over_a_range_leaves_the_rest_free():
    def well(r):
        return (r - 1.5) ** 2

    model = fitted(["Monotonic(r, increasing=False, over={r: (0, 1.4)})"], tracks(well, noise=0.3))
    assert deepest_fall(-model.phi(np.linspace(0, 1.4, 999))) < 1e-6
    assert model.phi(3.0) == pytest.approx(well(3.0), abs=0.5)
    assert not model.prior_checks()["contradicted"].any()


def test_a_kernel_may_jump_to_zero_at_its_reach():
    data = tracks(ramp, noise=1e-6)
    model = fitted([ZeroBeyond("r", 1.5), Monotonic("r", increasing=False)], data)
    formula = model.distil("builtin")
    assert np.abs(fitted([], data).phi(R) - ramp(R)).max() > 0.1
    assert model.phi(R) == pytest.approx(ramp(R), abs=1e-3)
    assert formula(R) == pytest.approx(ramp(R), abs=1e-5)
    assert formula.cutoff == 1.5
    apart = np.array([[0.0, 0], [1.6, 0]])
    assert (model.simulate(apart, None, [0, 1])[0] == apart).all()


def test_every_candidate_formula_obeys_a_value_that_the_truth_just_misses():
    model = fitted([Monotonic("r"), Value({"r": 1}, -1.15)])
    formula = model.distil("builtin")
    for index in range(min(len(formula.candidates), 4)):
        other = formula.refine(candidate=index)
        assert other(1.0) == pytest.approx(-1.15, abs=1e-6)
        assert deepest_fall(other(R)) < 1e-6
    assert formula.refine(form="a*exp(-b*r)")(1.0) == pytest.approx(-1.15, abs=1e-6)
    with pytest.raises(InputError, match="cannot obey the priors"):
        formula.refine(form="a*(r - 1)")
    assert model.prior_checks()[["gp", "equation"]].to_numpy().max() < 1e-6


def test_a_constant_that_a_value_decides_keeps_its_row_and_its_short_form():
    formula = fitted([Value({"r": 1}, -1.15)], tracks(frames=10, noise=0.05)).distil("builtin")
    formula = formula.refine(fix={"c2": -1})
    assert formula.constant_names == ["c1"]
    assert formula.constants["value"][0] == pytest.approx(-1.15 * np.e)
    assert formula.constants["standard_error"][0] == 0


def test_a_direction_from_zero_allows_a_pole_there():
    data = lennard_jones(3, 2).tracks(np.arange(0, 0.6, 0.02), noise=0.01)
    model = fitted([Monotonic("r", over={"r": (0, 1.2)})], data, box=3.75, cutoff=1.875)
    formula = model.distil("builtin")
    assert formula([0.5, 1]) == pytest.approx(lennard_jones(3, 2).phi(np.array([0.5, 1])), rel=0.01)
    with pytest.raises(InputError, match="cannot obey the priors"):
        formula.refine(form="216/r**8 - 432/r**14 + 1/r**16")


def test_the_broken_line_obeys_when_no_search_result_would():
    priors = [
        Monotonic("r", over={"r": (0.2, 1)}),
        Monotonic("r", increasing=False, over={"r": (1.5, 3)}),
        Value({"r": [0.5, 2]}, [-2, 0.3]),
        ZeroBeyond("r", 2.5),
    ]
    scorer = KernelScorer(fitted(priors).law_, 0)
    assert scorer.fitter(None).constraints.are_met([broken_line(scorer)])


@pytest.mark.parametrize("false", [Monotonic("r", increasing=False), Value({"r": 1}, 1), ZeroBeyond("r", 1)])
def test_a_false_prior_is_reported_with_its_evidence(false, caplog):
    model = fitted([false])
    assert model.prior_checks()["contradicted"].all()
    assert f"The data contradicts {false}" in caplog.text
    assert f"{model.prior_checks()['evidence'][0]:.1f} nats" in str(model)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_true_priors_are_not_contradicted(noise):
    checks = fitted(TRUE, tracks(frames=20, noise=noise)).prior_checks()
    assert not checks["contradicted"].any()
    assert checks["evidence"][1] < 0


def test_the_splines_ringing_about_a_step_is_no_evidence_against_its_direction():
    model = fitted([Monotonic("r", increasing=False)], tracks(lambda r: 1.0 * (r < 1), frames=40, noise=0))
    assert not model.prior_checks()["contradicted"].any()
    assert deepest_fall(-model.phi(R)) < 1e-6


def test_a_prior_can_name_one_pair_of_species():
    rng = np.random.default_rng(0)
    x, is_b = rng.uniform(0, 3, (12, 10, 2)), np.arange(10) >= 5
    reach = np.where(~is_b[:, None] & is_b, 1.5, np.inf)
    a = pair_rate(x, lambda r: (r < reach) * 1.0) + 0.01 * rng.standard_normal(x.shape)
    data = table(x=x, v=0 * x, a=a).assign(type=lambda rows: np.where(rows["id"] >= 5, "B", "A"))
    model = fitted([ZeroBeyond("r", 1.5, parameter="phi[A, B]"), Value({"r": 1}, 1)], data)
    assert model.phi([1, 1.4, 2], types=("A", "B")) == pytest.approx([1, 1, 0], abs=0.05)
    assert model.phi([1, 2], types=("B", "A")) == pytest.approx([1, 1], abs=0.05)
    assert model.phi(1, types=("B", "B")) == pytest.approx(1, abs=1e-9)
    with pytest.raises(InputError, match=r"phi\[A,B\]"):
        fitted([Monotonic("r", parameter="phi[A,C]")], data)


def test_a_prior_on_psi_turns_alignment_on():
    data = snapshots(lambda x, v: pair_rate(x, lambda r: 1 / (1 + r), of=v), frames=3, noise=0.1)
    model = fitted([Value({"r": 0}, 1, parameter="psi")], data, alignment="auto")
    assert model.psi(0) == pytest.approx(1, abs=1e-9)
    assert abs(model.phi(1)) < 0.1


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        (
            [Monotonic("r"), Value({"r": 5}, 1), Monotonic("r", False)],
            r"^No kernel [^V]* together with [^V]*$",
        ),
        ([Monotonic("r"), Value({"r": [1, 2]}, [1, 0])], "together with"),
        ([ZeroBeyond("r", 2), Value({"r": 3}, 1)], "together with"),
        ([ZeroBeyond("r", 2), Value({"r": 1}, 1), Monotonic("r")], "together with"),
        ([ZeroBeyond("r", 1e-3)], "no pair is left"),
        ([Monotonic("x")], "called 'r'"),
        ([Value({"r": -1}, 0)], "negative"),
        ([Value({"r": np.arange(60)}, 0)], "limit is 50"),
        ([Even("r")], "cannot take"),
        ([Monotonic("r", parameter="psi")], "alignment=False"),
    ],
)
def test_priors_that_cannot_hold_get_a_clear_error(priors, message):
    with pytest.raises(InputError, match=message):
        fitted(priors)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(-1, 1)), max_size=3),
    st.lists(st.sampled_from([-1, 0, 1]), min_size=5, max_size=5),
    st.sampled_from([np.inf, 3, 5]),
)
def test_constraints_are_feasible_just_when_a_linear_programme_finds_a_function(values, signs, reach):
    directions = tuple(((k, k + 1), sign) for k, sign in enumerate(signs) if sign)
    pinned, unit = values + [(k, 0) for k in range(6) if k >= reach], np.eye(6)
    plan = linprog(
        np.zeros(6),
        A_ub=-np.array(signs)[:, None] * np.diff(unit, axis=0),
        b_ub=np.zeros(5),
        A_eq=unit[[k for k, _ in pinned]],
        b_eq=[value for _, value in pinned],
        bounds=(None, None),
    )
    assert KernelConstraints(tuple(values), directions, reach).is_feasible == plan.success


def test_the_command_imposes_reports_and_saves_priors(tmp_path, capsys):
    tracks(ramp).to_csv(path := tmp_path / "tracks.csv", index=False)
    priors = ["--prior", "ZeroBeyond(r, 1.5)", "--prior", "Value({r: 1}, 1)"]
    main(["particles", str(path), *priors, "--engine", "builtin", "--out", str(tmp_path / "out"), "--json"])
    printed, loaded = json.loads(capsys.readouterr().out)["priors"], eqdisc.load(tmp_path / "out")
    assert loaded.priors == (ZeroBeyond("r", 1.5), Value({"r": 1}, 1))
    assert [row["evidence"] for row in printed] == pytest.approx(list(loaded.prior_checks()["evidence"]))
    assert loaded.phi([1, 1.5]) == pytest.approx([1, 0], abs=1e-9)
    assert "Worst error in a value" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_saved_model_keeps_its_priors(bound, tmp_path):
    bound.save(tmp_path / "a.eqdisc")
    loaded = eqdisc.load(tmp_path / "a.eqdisc")
    np.testing.assert_allclose(loaded.phi(R, return_std=True), bound.phi(R, return_std=True), atol=1e-9)
    pd.testing.assert_frame_equal(loaded.prior_checks(), bound.prior_checks(), atol=1e-9)


def test_a_result_with_priors_saved_in_format_2_still_opens():
    model = eqdisc.load(Path(__file__).with_name("priors-2.eqdisc"))
    assert model.priors == (ZeroBeyond("r", 1.5), Monotonic("r", increasing=False), Value({"r": 0}, 2))
    assert model.phi([0, 0.5, 1, 2]) == pytest.approx([2.0, 1.5232526, 1.0009393, 0.0], abs=1e-6)
    assert model.formulas_["φ(r)"]([0, 1, 2]) == pytest.approx([2, 1, 0], abs=0.02)
