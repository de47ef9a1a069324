import ctypes
import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import sympy
from scipy.integrate import quad

import eqdisc
from eqdisc import storage
from eqdisc.errors import InputError
from eqdisc.formulas.expression import Variable, call
from eqdisc.formulas.serialise import to_sympy
from eqdisc.particles import InteractionGP, lennard_jones, milling
from eqdisc.particles.distil.export import source_code, symbolic_potential
from tests.particles.made import bump, pair_rate, snapshots

r = sympy.Symbol("r")
R = np.linspace(0.9, 2.4, 7)


@pytest.fixture(scope="module")
def fluid():
    tracks = lennard_jones().tracks(np.arange(0, 0.5, 0.01), positions_only=True)
    model = InteractionGP(box=5).fit(tracks)
    model.distil("builtin")
    return model


def test_without_noise_the_formula_is_the_morse_form_even_far_outside_the_data(morse):
    formula, far = morse.distil("builtin"), np.geomspace(1e-3, 30, 9)
    assert [float(formula.expression.subs(r, distance)) for distance in far] == pytest.approx(
        milling().phi(far), rel=1e-3
    )
    assert formula.constants.set_index("name")["value"][["gamma", "beta"]].tolist() == pytest.approx(
        [1.5, 0.5]
    )


def test_with_noise_the_forms_that_fit_as_well_are_listed(noisy_milling):
    formula = InteractionGP().fit(noisy_milling).distil("builtin")
    assert formula.candidates["plausible"].sum() > 1
    assert formula.candidates["weight"].sum() == pytest.approx(1)
    assert "cannot tell" in str(formula)


def test_constants_and_their_errors_equal_least_squares_on_the_tracks():
    tracks = snapshots(lambda x, v: 1.17 * pair_rate(x, bump) - 0.37 * v, noise=0.02)
    formula = InteractionGP().fit(tracks).distil("builtin").refine(fix={"c2": -1})
    x, v, a = (tracks[[p + "x", p + "y"]].to_numpy().reshape(40, 10, 2) for p in ("", "v", "a"))
    design = np.column_stack([pair_rate(x, lambda r: np.exp(-r * r)).ravel(), -v.ravel()])
    values, squares, *_ = np.linalg.lstsq(design, a.ravel(), rcond=None)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / a.size)
    assert formula.constants["value"].tolist() == pytest.approx(values, rel=1e-4)
    assert formula.constants["standard_error"].tolist() == pytest.approx(errors, rel=0.02)


def test_lennard_jones_comes_back_from_positions_with_its_cutoff(fluid):
    formula = fluid.formulas_["φ(r)"]
    powers = {
        power: float(scale) for scale, power in (t.as_coeff_exponent(r) for t in formula.expression.args)
    }
    assert powers == pytest.approx({-8: 24 * 64, -14: -48 * 64}, rel=0.002)
    assert formula.cutoff == pytest.approx(2.5, abs=0.03)
    assert float(formula.potential.subs(r, 2 ** (1 / 6))) == pytest.approx(-1, rel=0.005)
    assert float(formula.force.subs(r, 1)) == pytest.approx(24, rel=0.005)


def test_the_lammps_table_holds_the_shifted_potential_and_its_force(fluid, tmp_path):
    text = fluid.formulas_["φ(r)"].to_lammps(tmp_path / "pair.table", keyword="LJ")
    assert (tmp_path / "pair.table").read_text() == text
    index, distance, energy, force = np.loadtxt(io.StringIO(text), skiprows=5).T
    assert text.splitlines()[2:4] == ["LJ", f"N {index[-1]:.0f} R {distance[0]:.15g} {distance[-1]:.15g}"]
    exact = 4 * (distance**-12 - distance**-6)
    assert energy == pytest.approx(exact - exact[-1], rel=0.005, abs=0.005)
    assert force == pytest.approx(48 * distance**-13 - 24 * distance**-7, rel=0.005, abs=0.02)


@pytest.mark.parametrize(
    "force",
    [
        3.0 / r - 2 * r**-2.5,
        sympy.exp(-2.0 * r) - sympy.exp(-r / 4),
        (1 + 1.3 * r) * sympy.exp(-1.3 * r) / r**2,
        r * sympy.exp(0.5 - 0.7 * r**2),
        sympy.tanh(r) / r + sympy.exp(r),
    ],
)
def test_the_potential_is_the_integral_of_the_force(force):
    potential = symbolic_potential(force, far=3.0)
    drop = float((potential.subs(r, 0.5) - potential.subs(r, 2.0)).evalf())
    assert drop == pytest.approx(quad(sympy.lambdify(r, force), 0.5, 2)[0])


def test_exported_python_equals_the_formula(fluid):
    namespace = {}
    exec(fluid.export("python"), namespace)
    assert [namespace["phi"](distance) for distance in [*R, 3]] == pytest.approx(
        fluid.formulas_["φ(r)"]([*R, 3])
    )
    assert fluid.export("latex").startswith(r"\[ \phi(r) = ")


@pytest.mark.parametrize(
    ("language", "compiler", "name", "passed"),
    [("c", "cc", "phi", lambda x: x), ("fortran", "gfortran", "__kernels_MOD_phi", ctypes.byref)],
)
def test_compiled_exports_equal_the_formula(fluid, tmp_path, language, compiler, name, passed):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    source = tmp_path / {"c": "k.c", "fortran": "k.f90"}[language]
    source.write_text(fluid.export(language))
    subprocess.run([compiler, "-shared", "-fPIC", source, "-o", "k.so", "-lm"], cwd=tmp_path, check=True)
    function = getattr(ctypes.CDLL(str(tmp_path / "k.so")), name)
    function.restype = ctypes.c_double
    values = [function(passed(ctypes.c_double(distance))) for distance in [*R, 3]]
    assert values == pytest.approx(fluid.formulas_["φ(r)"]([*R, 3]), rel=1e-10)


@pytest.mark.skipif(not shutil.which("gfortran"), reason="no gfortran")
def test_the_fortran_of_soft_spheres_compiles(tmp_path):
    kernel = to_sympy(25 * call("hinge", 1.13 - 0.7 * Variable("r")) ** 1.5 / Variable("r"))
    (tmp_path / "k.f90").write_text(source_code({("phi", 0, 0): kernel}, 1, "fortran"))
    subprocess.run(["gfortran", "-shared", "-fPIC", "k.f90", "-o", "k.so"], cwd=tmp_path, check=True)
    phi = ctypes.CDLL(str(tmp_path / "k.so"))["__kernels_MOD_phi"]
    phi.restype = ctypes.c_double
    distances = np.linspace(0.1, 9, 200)
    values = [phi(ctypes.byref(ctypes.c_double(distance))) for distance in distances]
    assert values == pytest.approx(
        25 * np.maximum(1.13 - 0.7 * distances, 0) ** 1.5 / distances, rel=1e-12, abs=0
    )


def test_a_saved_model_predicts_and_refits_as_before(fluid, tmp_path):
    fluid.save(tmp_path / "a.eqdisc")
    loaded = eqdisc.load(tmp_path / "a.eqdisc")
    assert np.array(loaded.phi(R, True)) == pytest.approx(np.array(fluid.phi(R, True)), rel=1e-6)
    assert str(loaded) == str(fluid)
    assert loaded.formulas_["φ(r)"].refine(candidate=0)(R) == pytest.approx(
        fluid.formulas_["φ(r)"](R), rel=1e-5
    )
    with pytest.raises(InputError, match="holds no tracks"):
        loaded.held_out()


def test_a_users_force_must_be_given_again_after_loading(tmp_path):
    def drag(x, v, rate):
        return -rate * v

    model = InteractionGP(force=[drag, "trap"]).fit(snapshots(lambda x, v: pair_rate(x, bump) - v - x))
    model.save(tmp_path / "a.eqdisc")
    loaded, start = eqdisc.load(tmp_path / "a.eqdisc"), (np.eye(2), np.eye(2), [0, 1])
    with pytest.raises(InputError, match="that function again"):
        loaded.simulate(*start)
    loaded.force = drag
    assert loaded.simulate(*start)[0] == pytest.approx(model.simulate(*start)[0])


def test_a_result_saved_by_version_0_1_still_opens():
    model = eqdisc.load(Path(__file__).parents[1] / "milling-0.1.eqdisc")
    r = np.linspace(0.1, 1.7, 5)
    assert model.phi(r) == pytest.approx(milling().phi(r), rel=1e-4)
    assert model.formulas_["φ(r)"](r) == pytest.approx(milling().phi(r), rel=1e-4)
    assert model.parameters == pytest.approx({"gamma": 1.5, "beta": 0.5, "sigma": 0}, abs=1e-4)


@pytest.mark.parametrize(
    "damage", [{"priors": []}, {"kinds": ["phi", "psi"]}, {"origin": np.zeros(5)}, {"grid": {}}]
)
def test_a_damaged_state_is_refused(morse, tmp_path, damage):
    morse.save(path := tmp_path / "a.eqdisc")
    kind, state = storage.read(path)
    storage.write(path, kind, state | {"law": state["law"] | damage})
    with pytest.raises(InputError, match="damaged"):
        eqdisc.load(path)
