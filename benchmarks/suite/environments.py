"""The programs that run the peers. Those that cannot live beside eqdisc are installed on first use."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.suite.meter import ROOT

_HOME = ROOT / "build" / "peers"
# XGBoostLSS and pyGAM hold pandas and SciPy back, and Operon needs NumPy 2.
_PACKAGES = {
    "xgboostlss": ["xgboostlss==0.6.1"],
    "pygam": ["pygam==0.12.0"],
    "operon": ["pyoperon==0.6.2", "scikit-learn", "pandas"],
}


def command(peer: str) -> list:
    """Return the command that starts a peer. It takes a folder, a family and a variant."""
    if peer == "mgcv":
        return [_installed(peer, _install_r) / "bin" / "Rscript", ROOT / "benchmarks" / "peers" / "mgcv.R"]
    return [python_for(peer), "-m", "benchmarks.peers", peer]


def python_for(peer: str) -> Path:
    return _installed(peer, _install_python) / "bin" / "python" if peer in _PACKAGES else Path(sys.executable)


def _installed(peer, install) -> Path:
    prefix = _HOME / peer
    if not (prefix / "ready").exists():
        print(f"Installing {peer} in {prefix}", flush=True)
        install(prefix)
        (prefix / "ready").touch()
    return prefix


def _install_python(prefix: Path) -> None:
    uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, prefix], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", prefix, *_PACKAGES[prefix.name]], check=True)


def _install_r(prefix: Path) -> None:
    from eqdisc.symbolic.pysr.setup import install_from_conda_forge

    install_from_conda_forge(["r-mgcv"], prefix)
