"""Learn how particles act on each other from their tracks."""

import argparse
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from eqdisc import progress
from eqdisc.cli.io import (
    CHECKPOINT,
    REPORT,
    RESULT,
    add_effort_argument,
    add_result_arguments,
    print_json,
    print_text,
    result_folder,
    saving,
)
from eqdisc.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        metavar="FILE",
        type=Path,
        help="a long table of tracks, a LAMMPS dump or an extended XYZ file",
    )
    add(
        "--order",
        type=int,
        choices=[1, 2],
        help="1 for overdamped motion, 2 for inertial (default: from the data)",
    )
    add(
        "--single-force",
        action="append",
        choices=["none", "friction", "self-propelled", "field", "trap"],
        help="a force on each particle alone; may be repeated (default: from the data)",
    )
    add("--wall", metavar="FILE", type=Path, help="a table of a wall's corners, with the columns x, y, …")
    add(
        "--box", metavar="LENGTH", type=float, nargs="+", help="the periodic box's side, or one for each axis"
    )
    add("--cutoff", metavar="R", type=float, help="the distance beyond which particles do not interact")
    add("--dt", type=float, help="the time that one frame or step stands for")
    add(
        "--alignment",
        action=argparse.BooleanOptionalAction,
        help="a kernel on velocity differences (default: from the data)",
    )
    add("--masses", metavar="COLUMN", help="the column of masses, or 'learn'")
    add(
        "--strengths",
        metavar="COLUMN",
        default="auto",
        help="the column of source strengths, 'learn' or 'equal'",
    )
    add("--no-normalise", dest="normalise", action="store_false", help="drop the factor 1/N")
    add(
        "--prior",
        metavar="TEXT",
        action="append",
        default=[],
        help="what is known of the kernel, such as 'ZeroBeyond(r, 2.5)'; may be repeated",
    )
    add("--engine", default="auto", choices=["auto", "builtin", "pysr"], help="the search for formulas")
    add_effort_argument(parser)
    add("--seed", type=int, default=0, help="the seed of that search")
    add("--scheduler", metavar="ADDRESS", help="work on this Dask cluster, such as tcp://127.0.0.1:8786")
    add_result_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Fit, distil every kernel, print the result, and write it with its report."""
    folder = result_folder(arguments)
    checkpoint = folder / CHECKPOINT
    model = _model(arguments).fit(arguments.file, scheduler=arguments.scheduler, checkpoint=checkpoint)
    model.distil_all(
        arguments.engine, seed=arguments.seed, effort=arguments.effort, scheduler=arguments.scheduler
    )
    with suppress(InputError):
        model.held_out()
    if not arguments.json:
        # Printed first, so that a full disk cannot take the formulas with it.
        print_text(f"{model}\n")
    with saving(folder, arguments) as folder:
        model.save(folder / RESULT)
        with progress.step("Writing the report"):
            from eqdisc.report.particles import write_report

            write_report(model, folder / REPORT)
    if arguments.json:
        print_json(_json_summary(model) | {"result": folder / RESULT, "report": folder / REPORT})
    else:
        print_text(f"Saved {folder / RESULT} and {folder / REPORT}")


def _model(arguments: argparse.Namespace) -> Any:
    from eqdisc.particles import InteractionGP, Wall

    forces = [*(arguments.single_force or ["auto"]), *([Wall(arguments.wall)] if arguments.wall else [])]
    return InteractionGP(
        order=arguments.order or "auto",
        force=forces,
        box=arguments.box,
        cutoff=arguments.cutoff,
        alignment="auto" if arguments.alignment is None else arguments.alignment,
        masses=arguments.masses,
        strengths=None if arguments.strengths == "equal" else arguments.strengths,
        normalise=arguments.normalise,
        dt=arguments.dt,
        priors=arguments.prior,
    )


def _json_summary(model: Any) -> dict[str, Any]:
    kernels = [
        {
            "name": name,
            "interacts": formula.interacts,
            "expression": formula.expression,
            "cutoff": formula.cutoff,
            "constants": formula.constants,
            "candidates": formula.candidates,
        }
        for name, formula in model.formulas_.items()
    ]
    return {
        "order": model.law_.structure.order,
        "kernels": kernels,
        "parameters": model.parameters,
        "constants": model.constants,
        "held_out": model.held_out_ and asdict(model.held_out_),
        "priors": model.prior_checks(),
        "notes": model.law_.notes,
    }
