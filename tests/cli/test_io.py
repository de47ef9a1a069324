import subprocess
import sys
from argparse import Namespace

import pytest

from eqdisc.cli.io import print_json, print_text, result_folder, saving
from eqdisc.errors import InputError


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "eqdisc", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "setup-pysr" in done.stdout
    assert "numpy" not in done.stderr


def test_an_existing_result_is_replaced_only_when_forced(tmp_path):
    (tmp_path / "result.eqdisc").touch()
    with pytest.raises(InputError, match="--force"):
        result_folder(Namespace(out=tmp_path, force=False))
    assert result_folder(Namespace(out=tmp_path, force=True)) == tmp_path


def test_the_default_folder_is_a_new_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "eqdisc-1").mkdir()
    assert result_folder(Namespace(out=None, force=False)).name == "eqdisc-2"


def test_output_holds_no_control_codes_and_no_nan(capsys):
    print_text("a\x1b[2Jb")
    print_json({"x": (float("nan"), 1)})
    assert "".join(capsys.readouterr().out.split()) == r'a\x1b[2Jb{"x":[null,1]}'


def test_a_folder_stays_open_to_the_command_that_was_saving_into_it(tmp_path):
    arguments = Namespace(out=tmp_path, force=False, command_line="eqdisc field \udcff.csv")

    def cut_short():
        with saving(tmp_path, arguments) as folder:
            (folder / "result.eqdisc").touch()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cut_short()
    with saving(result_folder(arguments), arguments) as folder:
        assert folder == tmp_path
    with pytest.raises(InputError, match="--force"):
        result_folder(arguments)
