"""Results with one value of their state changed, and a checksum to match. FUZZ_CASES sets how many."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eqdisc
from eqdisc import storage
from eqdisc.errors import InputError
from eqdisc.particles import InteractionGP

TESTS = Path(__file__).parents[1]
FIXTURES = sorted(TESTS.glob("**/*.eqdisc"))
STRANGE = [None, "text", -1, 0, 10**9, float("nan"), [], {}, [[1]], np.zeros(0), np.ones((2, 3))]


def places(node):
    """Yield each container with each of its keys, but only the first few of a long list."""
    keys = (
        list(node) if isinstance(node, dict) else range(min(len(node), 3)) if isinstance(node, list) else ()
    )
    for key in keys:
        yield node, key
        yield from places(node[key])


def use(result):
    if isinstance(result, eqdisc.Discovery):
        str(result.model), str(result.equation.mean)
        result.predict(pd.DataFrame(1.0, index=range(3), columns=list(result.schema.sources)))
    elif isinstance(result, InteractionGP):
        str(result)
        result.phi([0.5, 1.0])
    else:
        str(result.model)
        for component in result.components.values():
            use(component)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_a_result_with_a_strange_value_works_or_gives_our_own_error(fixture, tmp_path):
    rng, failures = np.random.default_rng(0), []
    for _ in range(int(os.environ.get("FUZZ_CASES", 10))):
        kind, state = storage.read(fixture)
        every = list(places(state))
        (node, key), value = every[rng.integers(len(every))], STRANGE[rng.integers(len(STRANGE))]
        node[key] = value
        storage.write(tmp_path / "result.eqdisc", kind, state)
        try:
            use(eqdisc.load(tmp_path))
        except InputError:
            pass
        except Exception as error:
            failures.append(f"{key!r} = {value!r}: {error!r}")
    assert not failures, "\n".join(failures)
