"""eqdisc's rows: `python -m benchmarks.suite.ours CASE TOOL [FOLDER]` prints one as JSON."""

import json
import os
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np

import eqdisc
from benchmarks.suite.cases import CASES, Data
from benchmarks.suite.meter import measure
from benchmarks.suite.rivals import score, verdict
from benchmarks.wide_laws import has_just_these_terms


def run_ours(name: str, tool: str, folder: Path | None, limit: int) -> dict:
    if tool == "command":
        return _command(name, folder, limit)
    used = measure([sys.executable, "-m", __name__, name, tool, folder or "."], limit)
    row = {"seconds": used.seconds, "note": used.failure} if used.failure else json.loads(used.output)
    return row | {"megabytes": used.megabytes}


def _timed(work):
    """Return the result, and the CPU time of this process and of the workers that it ended."""
    start = time.process_time() + sum(os.times()[2:4])
    return work(), time.process_time() + sum(os.times()[2:4]) - start


def _uses(result, predict, write_report) -> str:
    """Time what is done with a result."""
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "result.eqdisc")
        steps = {
            "predict": predict,
            "save": lambda: result.save(path),
            "load": lambda: eqdisc.load(path),
            "report": lambda: write_report(result, Path(name, "report.html")),
        }
        return ", ".join(f"{step} {_timed(work)[1]:.3f} s" for step, work in steps.items())


def _gp(data: Data) -> dict:
    model, (x, new) = (
        eqdisc.AdditiveGP(**data.options),
        (t.drop(columns="y") for t in (data.train, data.test)),
    )
    seconds = _timed(lambda: model.fit(x, data.train.y))[1]
    note = f"predict {_timed(lambda: model.predict(new))[1]:.3f} s"
    return {"seconds": seconds, "score": score(model.log_prob(new, data.test.y), data), "note": note}


def _equation(data: Data, engine: str) -> dict:
    from eqdisc.report.tables import write_report

    for module in "eqdisc.gp", "eqdisc.discovery.pipeline":
        import_module(module)
    found, seconds = _timed(lambda: eqdisc.discover(data.train, "y", engine=engine, **data.options))
    note = _uses(found, lambda: found.predict(data.test), write_report)
    if data.law is not None:
        note = f"{verdict(has_just_these_terms(found.equation.mean, data.law, data.train))}; {note}"
    return {"seconds": seconds, "score": score(found.log_prob(data.test), data), "note": note}


def _tracks():
    return eqdisc.particles.milling().tracks(np.linspace(0, 5, 20), runs=10, noise=0.1)


def _particles() -> dict:
    from eqdisc.report.particles import write_report

    tracks, r = _tracks(), np.linspace(0.01, 1.76, 500)
    model, seconds = _timed(
        lambda: eqdisc.particles.InteractionGP(order=2, force="self-propelled").fit(tracks)
    )
    truth, distil = eqdisc.particles.milling().phi(r), _timed(lambda: model.distil("builtin"))[1]
    uses = _uses(model, lambda: model.phi(r), write_report)
    note = f"the score is the error of φ; distil {distil:.2f} s, {uses}"
    return {"seconds": seconds, "score": np.abs(model.phi(r) - truth).max() / truth.max(), "note": note}


def _command(name: str, folder: Path | None, limit: int) -> dict:
    """From a cold start and a CSV file to a saved result and a report, and then the commands that use it."""
    with tempfile.TemporaryDirectory() as scratch:
        table, out, make = Path(scratch, "table.csv"), Path(scratch, "out"), CASES[name].make
        (make(folder).train if make else _tracks()).to_csv(table, index=False)
        fit = ["discover", table, "--target", "y"] if make else ["particles", table]
        later = [["--help"], ["export", out, "--to", "c"], *[["predict", out, table]] * bool(make)]
        first, *rest = (
            measure([sys.executable, "-m", "eqdisc", *words], limit)
            for words in [[*fit, "--engine", "builtin", "--out", out], *later]
        )
    note = ", ".join(f"{words[0]} {used.seconds:.2f} s" for words, used in zip(later, rest, strict=True))
    failure = next((used.failure for used in (first, *rest) if used.failure), "")
    return {"seconds": first.seconds, "megabytes": first.megabytes, "note": failure or note}


def _row(name: str, tool: str, folder: str) -> dict:
    if tool == "particles":
        return _particles()
    data = CASES[name].make(Path(folder))
    return _gp(data) if tool == "gp" else _equation(data, "auto" if tool == "equation-auto" else "builtin")


if __name__ == "__main__":
    print(json.dumps(_row(*sys.argv[1:])))
