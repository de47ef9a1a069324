import numpy as np
import pandas as pd
import pytest

from eqdisc.data.regressor import TableRegressor
from eqdisc.errors import InputError

Y = np.arange(8.0)


def training_inputs(X, y):
    return TableRegressor()._training_table(X, y, None, seed=0).sample.inputs


def test_a_mask_makes_gaps_in_the_inputs_and_is_refused_in_the_target():
    X = np.ma.masked_equal(np.arange(16).reshape(8, 2), 5)
    np.testing.assert_array_equal(training_inputs(X, Y).isna(), X.mask)
    with pytest.raises(InputError, match="missing"):
        training_inputs(X, np.ma.masked_equal(Y, 3))


def test_the_index_is_an_input_unless_it_is_the_target():
    X = pd.DataFrame({"t": Y**2, "y": Y, "b": -Y}).set_index(["t", "y"])
    assert list(training_inputs(X, Y)) == ["t", "b"]
    assert list(training_inputs(X.reset_index("t"), Y)) == ["t", "b"]
