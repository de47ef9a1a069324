import numpy as np
import pandas as pd
import pytest

import eqdisc
from eqdisc.discovery.equation import Equation
from eqdisc.discovery.validation.status import Diagnostics, decide_status
from eqdisc.formulas.expression import Constant, Variable
from eqdisc.likelihoods import FAMILIES


@pytest.mark.parametrize(
    ("diagnostics", "kind", "words"),
    [
        ({"rivals": 3, "weight": 0.9, "gain": 50, "lag": 2}, "law", "far likelier"),
        ({}, "law", "no other form"),
        ({"gain": -1}, "none", "constant"),
        ({"guarded": True}, "approximation", "term by term"),
        ({"design_effect": 1.5}, "approximation", "pattern"),
        ({"lag": 40}, "approximation", "GP"),
        ({"rivals": 1, "weight": 0.6}, "approximation", "rival"),
    ],
)
def test_each_check_can_deny_the_name_of_law(diagnostics, kind, words):
    equation = Equation(FAMILIES["poisson"], (Constant(2.0) * Variable("x"),))
    status = decide_status(equation, Diagnostics(**diagnostics))
    assert status.kind == kind and words in status.reason


@pytest.mark.parametrize(
    ("formula", "status"), [("V*c/(K + c)", "law"), ("a + b*c", "approximation"), ("a", "none")]
)
def test_a_users_formula_has_a_status(formula, status):
    rng = np.random.default_rng(0)
    c = rng.uniform(0.1, 10, 300)
    table = pd.DataFrame({"c": c, "v": 5 * c / (2 + c) + rng.normal(0, 0.05, 300)})
    assert eqdisc.fit_formula(formula, table, "v").status == status
