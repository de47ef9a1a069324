"""Run the benchmarks: `python -m benchmarks [NAME ...] [--data FOLDER]`.

A benchmark is a module here with a function `run(data)` that prints its figures. `data` is the folder of
real data sets, or None.
"""

import argparse
import subprocess
import sys
from importlib import import_module
from pathlib import Path


def main() -> int:
    modules = sorted(Path(__file__).parent.glob("[!_]*.py"))
    known = [path.stem for path in modules if "\ndef run(" in path.read_text(encoding="utf-8")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Print the measured figures.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--data", type=Path, help="folder of real data; without it, only synthetic cases run")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(known)}")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"there is no folder {arguments.data}")
    if len(arguments.names) == 1:
        print(f"\n== {arguments.names[0]} ==", flush=True)
        import_module(f"benchmarks.{arguments.names[0]}").run(arguments.data)
        return 0
    # A process each, so that one's imports and memory do not count against the next.
    data = ["--data", str(arguments.data)] if arguments.data else []
    commands = [[sys.executable, "-m", "benchmarks", name, *data] for name in arguments.names or known]
    return max((subprocess.run(command).returncode != 0 for command in commands), default=0)


if __name__ == "__main__":
    sys.exit(main())
