"""eqdisc beside its peers on the same data, each in its own process: CPU time, peak memory and score.

    python -m benchmarks.speed [--data FOLDER] [--cases PATTERN ...] [--tools PATTERN ...] [--again]

Each finished row is kept in build/speed.json, and is measured again only with --again.
"""

import argparse
import json
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.suite.cases import CASES
from benchmarks.suite.meter import ROOT
from benchmarks.suite.ours import run_ours
from benchmarks.suite.rivals import PEERS, run_peer

RESULTS = ROOT / "build" / "speed.json"


def _kept() -> dict:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def _measure(name: str, tool: str, data: Path | None) -> dict:
    case = CASES[name]
    if tool in PEERS:
        return run_peer(tool, case.make(data), case.limit)
    return run_ours(name, tool, data, case.limit)


def _line(name: str, tool: str, row: dict) -> str:
    formats = {"seconds": "{:.2f}", "megabytes": "{:.0f}", "score": "{:.4f}"}
    figures = [(text.format(row[key]) if key in row else "").rjust(9) for key, text in formats.items()]
    return f"{name:25}{tool:18}{''.join(figures)}  {row.get('note', '')}"


def run(data: Path | None) -> None:
    """Measure all of eqdisc's rows afresh, since it is what changes."""
    table(data, ["*"], ["*"], again=lambda tool: tool not in PEERS)


def table(data: Path | None, cases: list[str], tools: list[str], again: Callable[[str], bool]) -> None:
    print("The score is the NLL of new rows, less the truth's on synthetic data.")
    print(f"{'case':25}{'tool':18}{'CPU s':>9}{'peak MB':>9}{'score':>9}")
    for name, case in CASES.items():
        if not any(fnmatch(name, pattern) for pattern in cases) or (case.real and data is None):
            continue
        for tool in (one for one in case.tools if any(fnmatch(one, pattern) for pattern in tools)):
            row = _kept().get(key := f"{name} {tool}")
            if again(tool) or row is None or row.get("note", "").startswith("failed"):
                row = _measure(name, tool, data)
                RESULTS.parent.mkdir(exist_ok=True)
                RESULTS.write_text(json.dumps(_kept() | {key: row}, indent=1))
            print(_line(name, tool, row), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=lambda text: Path(text).absolute(), help="folder of real data")
    parser.add_argument("--cases", nargs="+", default=["*"], metavar="PATTERN", help=", ".join(CASES))
    parser.add_argument("--tools", nargs="+", default=["*"], metavar="PATTERN")
    parser.add_argument("--again", action="store_true", help="measure rows that are kept already")
    asked = parser.parse_args()
    table(asked.data, asked.cases, asked.tools, lambda tool: asked.again)
