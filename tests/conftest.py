import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which are not part of the repository."""
    folder = Path(os.environ.get("EQDISC_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("no real data; set EQDISC_DATA to its folder")
    return folder
