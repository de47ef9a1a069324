"""Small real experiments: whether the chosen form depends on a column's units, and two known answers."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path

import pandas as pd

import eqdisc
from benchmarks.recovery import centre, exact_case, is_recovered, rate
from benchmarks.tuning import loosen
from eqdisc.formulas.expression import Apply, Expression, build, variables
from eqdisc.formulas.parsing import parse
from eqdisc.formulas.simplification import form_key

TARGETS = {
    "airquality": "Ozone",
    "bod": "demand",
    "cars": "dist",
    "dnase": "density",
    "indometh": "conc",
    "insurance": "Claims",
    "mammals": "brain",
    "menarche": "Menarche",
    "nikuradse": "target",
    "portpirie": "SeaLevel",
    "puromycin": "rate",
    "steam": "Press",
    "tobin": "durable",
    "trees": "Volume",
}
# Counts and labels have no units.
UNITLESS = ["Claims", "Menarche", "District", "Run", "Subject"]
FACTORS = (0.44704, 7.31e5)


def read(data: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(Path(data, "laws", "small", f"{name}.csv"))


def form(formula: Expression) -> str:
    """Return a key that no number changes but a fixed exponent. Factors go, since one of 1 is unseen."""

    def without_factors(node: Expression) -> Expression:
        if not isinstance(node, Apply):
            return node
        kept = [part for part in node.arguments if node.operator != "mul" or variables(part)]
        return build(node.operator, list(map(without_factors, kept)))

    return form_key(loosen(without_factors(loosen(formula))))


def _chosen(table: pd.DataFrame, target: str, **options) -> Expression:
    return centre(eqdisc.discover(table, target, engine="builtin", **options))


def keeps_its_form(data: Path, name: str, factors: Iterable[float] = FACTORS, **options) -> bool:
    """Rescale one column at a time, and print each formula whose form differs from the first."""
    table, target, same = read(data, name), TARGETS[name], []
    first = _chosen(table, target, **options)
    print(f"  {name}: {first}", flush=True)
    for column, factor in product(table.select_dtypes("number").columns.difference(UNITLESS), factors):
        other = _chosen(table.assign(**{column: factor * table[column]}), target, **options)
        same.append(form(other) == form(first))
        if not same[-1]:
            print(f"      changed, with {column} × {factor:g}: {other}", flush=True)
    return all(same)


def known_answers(data: Path, **options) -> None:
    treated = read(data, "puromycin").query("state == 'treated'")
    formula = _chosen(treated[["conc", "rate"]], "rate", **options)
    case = exact_case(parse("212.7*conc/(0.0641 + conc)", ["conc"]), treated[["conc"]])
    print(f"Puromycin, treated: {'' if is_recovered(formula, case) else 'NOT '}Michaelis–Menten; {formula}")
    formula = _chosen(read(data, "airquality"), "Ozone", **options)
    print(
        f"Ozone: {'' if {'Temp', 'Wind'} <= set(variables(formula)) else 'NOT '}both Temp and Wind; {formula}"
    )


def run(data: Path | None) -> None:
    if data is None:
        print("Needs --data, a folder with laws/small.")
        return
    for title, options in ("Defaults", {}), ("No catalogue", {"catalogue": False}):
        print(title)
        known_answers(data, **options)
        print(
            f"The same form in any units: {rate([keeps_its_form(data, name, **options) for name in TARGETS])}"
        )
