"""A fitted model in words."""

from collections.abc import Mapping

from eqdisc.particles.checks import verdicts
from eqdisc.particles.design import ALIGNMENT
from eqdisc.particles.formula import Formula
from eqdisc.particles.law import Law
from eqdisc.particles.scoring import HeldOut
from eqdisc.priors.verdicts import in_words

_FORCES = {
    "friction": "-gamma·vᵢ",
    "self-propelled": "(gamma - beta·|vᵢ|²)·vᵢ",
    "field": "field",
    "trap": "-stiffness·xᵢ",
    "wall": "wall(xᵢ)",
    "function": "F(xᵢ, vᵢ)",
}


def equation_of_motion(law: Law) -> str:
    structure = law.structure
    _, mass, strength = law.traits(law.flat)
    pair = "φ(r)(xⱼ - xᵢ)"
    if ALIGNMENT in structure.kinds:
        pair = f"[{pair} + ψ(r)(vⱼ - vᵢ)]"
    pair = ("(1/N) " if law.divisor != 1 else "") + "Σⱼ " + ("sⱼ " if (strength != 1).any() else "") + pair
    left = ("mᵢ " if (mass != 1).any() else "") + ("dvᵢ/dt" if structure.order == 2 else "dxᵢ/dt")
    right = " + ".join([*(_FORCES[term.name] for term in structure.force.terms), pair]).replace("+ -", "- ")
    return f"{left} = {right}" + (f",  N = {law.mean_divisor:.4g}" if law.divisor != 1 else "")


def extent(law: Law) -> str:
    low, high = law.distances.edges[[0, -1]]
    return (
        f"Order {law.structure.order}, {law.dimensions}D, {len(law.roster.ids):,} ids, "
        f"{law.distances.pairs:,} pairs at r from {low:.3g} to {high:.3g}"
    )


def verdict(law: Law, kernel: int) -> str:
    """Say how strong the evidence for a kernel is."""
    finding = "clear evidence of interaction" if law.acts(kernel) else "no interaction found"
    return f"{law.kernel_name(kernel)}: {finding} (log Bayes factor {max(law.support[kernel], 0):.3g})"


def describe(law: Law, formulas: Mapping[str, Formula], held_out: HeldOut | None) -> str:
    lines = [extent(law), equation_of_motion(law)]
    for kernel in law.observed_kernels:
        lines.append(str(formulas.get(law.kernel_name(kernel)) or verdict(law, kernel)))
    for name, value, error in law.own_constants.itertuples(index=False):
        lines.append(f"{name} = {value:.6g}" + (f" ± {error:.2g}" if error else ""))
    lines.append(", ".join(f"{name} = {value:.3g}" for name, value in law.noise.items()))
    lines += [f"Held out: {held_out}"] if held_out else []
    return "\n".join([*lines, *in_words(verdicts(law, formulas.values()))])
