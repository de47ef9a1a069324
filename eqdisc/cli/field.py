"""Find equations for a vector field without divergence or without curl."""

import argparse
import logging

from eqdisc.cli.io import (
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

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="CSV, TSV, Parquet, Excel, NetCDF or Zarr")
    add(
        "--prior",
        dest="priors",
        action="append",
        required=True,
        metavar="TEXT",
        help="such as 'DivergenceFree({u: x, v: y})'; any more bind the potential",
    )
    add("--input", dest="inputs", action="append", metavar="NAME", help="an input beside the coordinates")
    add("--max-order", type=int, metavar="N", help="the most inputs in one term of a target (default: 2)")
    add("--max-constants", type=int, metavar="N", help="the most fitted constants (default: 30)")
    add("--engine", metavar="NAME", help="builtin, pysr, or auto for all that are set up (default)")
    add_effort_argument(parser)
    add("--seed", type=int, metavar="N", help="for all random choices (default: 0)")
    add_result_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    folder = result_folder(arguments)

    from eqdisc.discovery.fields.pipeline import discover_field
    from eqdisc.report.field import write_report

    result = discover_field(arguments.files, **options_for(discover_field, arguments))
    if not arguments.json:
        print_text(f"\n{result.summary()}\n")
    with saving(folder, arguments) as folder:
        result.save(folder / RESULT)
        write_report(result, folder / REPORT, arguments.command_line)
    log.info(f"Saved {folder / RESULT} and {folder / REPORT}.")
    if arguments.json:
        print_json({**result.to_dict(), "files": {"result": folder / RESULT, "report": folder / REPORT}})
