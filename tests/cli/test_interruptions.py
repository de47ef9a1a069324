"""A run that is cut short loses neither the GP's fit nor an older result."""

import errno
import os

import numpy as np
import pandas as pd
import pytest

import eqdisc
from eqdisc.cli import main
from eqdisc.discovery import pipeline
from eqdisc.errors import InputError

COMMAND = ["discover", "t.csv", "--target", "y", "--likelihood", "gaussian", "--engine", "builtin"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("eqdisc.report.tables.write_report", lambda *arguments: None)
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    pd.DataFrame({"x": x, "y": 2.3 * x + noise / 10}).to_csv("t.csv", index=False)
    return pd.read_csv("t.csv")


def interrupt(*arguments):
    raise KeyboardInterrupt


def interrupted(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "distil", interrupt)
        return main(COMMAND)


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_a_rerun_after_ctrl_c_resumes_and_gives_the_same_result(table, tmp_path, monkeypatch):
    expected = eqdisc.discover(table, "y", likelihood="gaussian", engine="builtin")
    assert interrupted(monkeypatch) == 130
    assert files(tmp_path) == ["eqdisc-1/gp.checkpoint", "t.csv"]
    monkeypatch.setattr(eqdisc.AdditiveGP, "fit", lambda *arguments: pytest.fail("fitted again"))
    assert main(COMMAND) == 0
    assert files(tmp_path) == ["eqdisc-1/result.eqdisc", "t.csv"]
    np.testing.assert_allclose(eqdisc.load("eqdisc-1").predict(table), expected.predict(table), rtol=1e-8)


@pytest.mark.parametrize("out", [[], ["--out", "eqdisc-1"]])
def test_only_the_same_command_finishes_a_run_that_was_cut_between_its_saves(tmp_path, monkeypatch, out):
    monkeypatch.setattr("eqdisc.report.tables.write_report", interrupt)
    assert main([*COMMAND, *out]) == 130
    assert eqdisc.load("eqdisc-1").target == "y"
    monkeypatch.setattr("eqdisc.report.tables.write_report", lambda found, path, *rest: path.touch())
    monkeypatch.setattr(eqdisc.AdditiveGP, "fit", lambda *arguments: pytest.fail("fitted again"))
    assert main([*COMMAND, "--out", "eqdisc-1", "--seed", "1"]) == 1
    assert main([*COMMAND, *out]) == 0
    assert files(tmp_path) == ["eqdisc-1/report.html", "eqdisc-1/result.eqdisc", "t.csv"]
    assert main([*COMMAND, "--out", "eqdisc-1"]) == 1


@pytest.mark.parametrize("change", ["cell", "seed"])
def test_a_checkpoint_of_other_data_or_settings_is_not_used(table, monkeypatch, capsys, change):
    interrupted(monkeypatch)
    if change == "cell":
        table.assign(x=table.x.mask(table.index == 7, 0.0)).to_csv("t.csv", index=False)
    assert main([*COMMAND, "--seed", str(int(change == "seed"))]) == 0
    assert "Resuming" not in capsys.readouterr().err


def test_a_checkpoint_never_takes_the_place_of_another_file(table, tmp_path):
    main([*COMMAND, "--out", "."])
    for name in ("t.csv", "result.eqdisc"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError):
            eqdisc.discover(table, "y", checkpoint=name)
        assert (tmp_path / name).read_bytes() == before


def test_a_full_disk_keeps_the_old_result_and_still_shows_the_equation(tmp_path, monkeypatch, capsys):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "result.eqdisc").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    assert main([*COMMAND, "--out", ".", "--force"]) == 1
    printed = capsys.readouterr()
    assert "·x" in printed.out
    assert "No space left" in printed.err
    assert files(tmp_path) == ["result.eqdisc", "t.csv"]
    assert (tmp_path / "result.eqdisc").read_text() == "old"


def test_a_result_that_another_run_saved_meanwhile_is_kept(tmp_path, monkeypatch):
    def distil(*arguments, real=pipeline.distil):
        (tmp_path / "out" / "result.eqdisc").write_text("theirs")
        return real(*arguments)

    monkeypatch.setattr(pipeline, "distil", distil)
    assert main([*COMMAND, "--out", "out"]) == 0
    assert (tmp_path / "out" / "result.eqdisc").read_text() == "theirs"
    assert eqdisc.load("out-1").target == "y"
