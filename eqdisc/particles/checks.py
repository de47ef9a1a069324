"""How each prior on a kernel was checked, in the GP and in the formulas."""

from collections.abc import Iterable

from eqdisc.formulas.evaluation import evaluate
from eqdisc.particles.demands import POINTS
from eqdisc.particles.formula import Formula
from eqdisc.particles.law import Law
from eqdisc.particles.significance import DECISIVE
from eqdisc.priors import Monotonic, Prior, Value
from eqdisc.priors.verdicts import Verdict


def verdicts(law: Law, formulas: Iterable[Formula]) -> list[Verdict]:
    """Return the record of each prior. It has a figure for the equation once one of its kernels has one."""
    distilled = {formula.kernel: formula for formula in formulas}
    return [_verdict(*pair, law, distilled) for pair in zip(law.known, law.evidence, strict=True)]


def _verdict(prior: Prior, evidence: float, law: Law, formulas: dict[int, Formula]) -> Verdict:
    if not isinstance(prior, Value | Monotonic):
        check = "Holds by construction, as pairs beyond the distance exert no force"
        return Verdict(prior, check, evidence=evidence, contradicted=evidence > DECISIVE)
    demands, gp, equation = law.demands([prior]), [], []
    for kernel, demand in demands.items():
        gp.append(demand.violation(law.bound.posterior.predict(kernel, demand.points)[0], law.bound.size))
        if formula := formulas.get(kernel):
            values = evaluate(formula.tree, {"r": demand.points})
            equation.append(demand.within(formula.forms[0].cutoff).violation(values, law.bound.size))
    check = "Worst error in a value"
    if along := [r for demand in demands.values() for r in demand.along]:
        check = f"Worst step the wrong way, at {POINTS:,} distances from {min(along):.3g} to {max(along):.3g}"
    figures = max(gp, default=None), max(equation, default=None)
    return Verdict(prior, f"{check}, over the kernel's size", *figures, evidence, evidence > DECISIVE)
