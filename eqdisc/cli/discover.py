"""Find a stochastic equation for one column of a table."""

import argparse
import logging

from eqdisc import progress
from eqdisc.cli.io import (
    CHECKPOINT,
    REPORT,
    RESULT,
    add_effort_argument,
    add_result_arguments,
    options_for,
    print_json,
    print_text,
    result_folder,
    saving,
)
from eqdisc.errors import InputError

log = logging.getLogger(__name__)

_MAY_BE_NONE = ("profiles", "surface_pressure", "validation", "weights")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="CSV, TSV, Parquet, Excel, NetCDF or Zarr")
    add("--target", required=True, metavar="NAME", help="the column to explain")
    add("--input", dest="inputs", action="append", metavar="NAME", help="use only these; repeat for more")
    add("--exclude", action="append", metavar="NAME", help="leave out a column or a profile; repeat for more")
    add("--likelihood", metavar="NAME", help="such as gaussian, beta or bernoulli-gamma (default: auto)")
    add("--max-order", type=int, metavar="N", help="the most inputs in one component (default: 2)")
    add("--max-constants", type=int, metavar="N", help="the most fitted constants (default: 30)")
    add(
        "--profile",
        dest="profiles",
        action="append",
        metavar="NAME",
        help="a profile, or none (default: auto)",
    )
    add(
        "--prior",
        dest="priors",
        action="append",
        metavar="TEXT",
        help="what is known, such as 'Monotonic(rh)'",
    )
    add("--surface-pressure", metavar="NAME", help="masks levels under the ground, or none (default: auto)")
    add("--resolution", type=float, metavar="STEP", help="the step to which the target was rounded")
    add("--engine", metavar="NAME", help="builtin, pysr, or auto for all that are set up (default)")
    add_effort_argument(parser)
    catalogue = parser.add_mutually_exclusive_group().add_argument
    catalogue("--no-catalogue", dest="catalogue", action="store_false", help="let no named model compete")
    catalogue(
        "--model",
        dest="models",
        action="append",
        metavar="NAME=FORMULA",
        help="add a named model in x, such as 'mine=a*x/(b + x^2)'; repeat for more",
    )
    add("--operator", dest="operators", action="append", metavar="NAME", help="allow only these, such as exp")
    add(
        "--validation",
        metavar="HOW",
        help="hold out by time, space, random, a column, or none (default: auto)",
    )
    add("--weights", metavar="NAME", help="column of row weights, or none (default: a grid's cell areas)")
    add("--test", action="append", metavar="FILE", help="also score the result on this file")
    add("--seed", type=int, metavar="N", help="for all random choices (default: 0)")
    add("--keep-rows", action="store_true", help="save the training rows in the result, for explore")
    add("--scheduler", metavar="ADDRESS", help="work on this Dask cluster, such as tcp://127.0.0.1:8786")
    add_result_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    folder = result_folder(arguments)

    from eqdisc.data import sample_table
    from eqdisc.discovery.pipeline import discover

    options = options_for(discover, arguments)
    if options.get("profiles") in (["auto"], ["none"]):
        options["profiles"] = options["profiles"][0]
    options |= {name: None for name in _MAY_BE_NONE if options.get(name) == "none"}
    if arguments.models:
        options["catalogue"] = _named_formulas(arguments.models)
    if arguments.test:
        # A mistake in this file should show before the fit.
        sample_table(arguments.test, arguments.target)
    result = discover(arguments.files, checkpoint=folder / CHECKPOINT, **options)
    if not arguments.json:
        # Printed first, so that a full disk cannot take the equation with it.
        print_text(f"\n{result.summary()}\n")
    with saving(folder, arguments) as folder:
        result.save(folder / RESULT, rows=arguments.keep_rows)
        log.info(f"Saved {folder / RESULT}.")
        scores = result.score(arguments.test) if arguments.test else None
        with progress.step("Writing the report"):
            from eqdisc.report.tables import write_report

            write_report(result, folder / REPORT, scores, arguments.command_line)
    log.info(f"Saved {folder / REPORT}.")
    if arguments.json:
        files = {"result": folder / RESULT, "report": folder / REPORT}
        print_json({**result.to_dict(), "test": scores and scores.figures, "files": files})
    elif scores:
        print_text(f"\n{scores}")


def _named_formulas(texts: list[str]) -> dict[str, str]:
    formulas: dict[str, str] = {}
    for text in texts:
        name, _, formula = map(str.strip, text.partition("="))
        if not name or not formula:
            raise InputError(f"--model is {text!r}. Give a name and a formula, as in 'mine=a*x/(b + x^2)'.")
        if name in formulas:
            raise InputError(f"Two models are called {name!r}. Give each its own name.")
        formulas[name] = formula
    return formulas
