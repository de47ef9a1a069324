import json
import re
import subprocess
import sys

import numpy as np
import pytest

import eqdisc
from eqdisc.cli import main
from eqdisc.particles import InteractionGP
from tests.particles.made import bump, pair_rate, snapshots


@pytest.fixture
def tracks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = snapshots(lambda x, v: pair_rate(x, bump) - 0.5 * v, frames=20, noise=0.003)
    table.assign(t=table["t"] / 100).to_csv("tracks.csv", index=False)
    return "tracks.csv"


def test_the_command_prints_json_and_writes_a_result_and_a_report(tracks, tmp_path, capsys):
    assert main(["particles", tracks, "--out", "out", "--engine", "builtin", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["parameters"]["gamma"] == pytest.approx(0.5, abs=0.002)
    assert facts["held_out"]["gain"] > 2
    assert re.search(r"exp\(-(1\.00|0\.99)\d*\*r\*\*2\)", facts["kernels"][0]["expression"])
    assert eqdisc.load("out").formulas_["φ(r)"](1.0) == pytest.approx(-3 / np.e, rel=0.01)
    page = (tmp_path / "out/report.html").read_text()
    assert "Held-out score" in page and "image/gif" in page
    assert main(["export", "out", "--to", "c"]) == 0
    assert "double phi(double r)" in capsys.readouterr().out
    assert main(["particles", tracks, "--out", "out"]) == 1
    assert "already exists" in capsys.readouterr().err


def test_bad_tracks_end_in_a_message_and_leave_no_folder(tracks, tmp_path, capsys):
    assert main(["particles", tracks, "--out", "out", "--order", "1", "--single-force", "friction"]) == 1
    assert "needs order=2" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_bare_import_reaches_particles_and_a_fit_needs_no_heavy_library(tracks):
    script = (
        f"import sys; sys.path.insert(0, {eqdisc.__path__[0] + '/..'!r}); import eqdisc\n"
        "eqdisc.particles.InteractionGP().fit('tracks.csv')\n"
        "sys.exit(bool({'tensorflow', 'sklearn', 'sympy', 'matplotlib', 'ase'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_rerun_after_ctrl_c_resumes_from_the_fit_of_the_same_tracks_only(tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    tracks = snapshots(lambda x, v: pair_rate(x, bump), frames=6)
    tracks.to_csv(tmp_path / "tracks.csv", index=False)
    words = ["particles", str(tmp_path / "tracks.csv"), "--engine", "builtin", "--out", str(tmp_path / "out")]
    with monkeypatch.context() as patch:
        patch.setattr(InteractionGP, "distil_all", interrupt)
        assert main(words) == 130
    with monkeypatch.context() as patch:
        patch.setattr("eqdisc.particles.saving.learn", interrupt)
        assert main([*words, "--dt", "2"]) == main([*words, "--cutoff", "2"]) == 130
        assert main(words) == 0
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["report.html", "result.eqdisc"]
    resumed = eqdisc.load(tmp_path / "out")
    assert resumed.phi(1.0) == pytest.approx(InteractionGP().fit(tracks).phi(1.0))
    assert resumed.held_out_.gain > 0


def test_the_command_takes_a_wall(tracks, tmp_path, capsys):
    (tmp_path / "wall.csv").write_text("x,y\n0,0\n3,3\n")
    assert main(["particles", tracks, "--wall", "wall.csv", "--engine", "builtin", "--json"]) == 0
    assert "wall_strength" in json.loads(capsys.readouterr().out)["parameters"]
