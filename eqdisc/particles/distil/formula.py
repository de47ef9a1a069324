"""A closed form for one kernel, with its rivals, its force and its potential."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eqdisc import storage
from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.formulas.constants import constants, index_constants, replace_constants
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.export.typeset import MATHML, Typesetter
from eqdisc.formulas.expression import Constant, Expression, Number, complexity, to_text
from eqdisc.formulas.serialise import to_sympy
from eqdisc.particles.distil.export import lammps_table, symbolic_potential
from eqdisc.particles.distil.scoring import Form, FormFit, KernelScorer
from eqdisc.particles.distil.search import first_valid, fit_typed_form, search_forms, search_longer
from eqdisc.particles.inference.design import DISTANCE
from eqdisc.particles.inference.law import Law
from eqdisc.particles.simulate.dynamics import checked_start
from eqdisc.particles.simulate.learned import learned_system, mean_kernels
from eqdisc.symbolic.effort import EFFORTS
from eqdisc.symbolic.engine import Engine
from eqdisc.symbolic.front import (
    Front,
    Refinable,
    Step,
    action_of,
    checked_candidate,
    checked_seconds,
    checked_values,
    fix_constants,
    posterior_weights,
)

# The data cannot tell a form from the best one if it fits within this many nats, a likelihood ratio of 20.
AS_GOOD = 3.0
# A form that takes this many more nats to state is only the best one with a patch on it.
PATCHED = 7.0
ACTIONS = ("candidate", "form", "fix", "seconds")


@dataclass(frozen=True, eq=False, repr=False)
class Formula(Refinable[Form]):
    """What `InteractionGP.distil` returns.

    Attributes:
        errors: The standard errors of the best form's constants.
        flat: The law's other parameters, refitted beside it, with `flat_errors`.
        effort: That of its search, and of any later one.
    """

    law: Law
    kernel: int
    front: Front[Form]
    errors: Array
    flat: Array
    flat_errors: Array
    effort: str = "normal"

    @property
    def forms(self) -> tuple[Form, ...]:
        """All that were refitted, best first."""
        return tuple(self.front)

    @property
    def tree(self) -> Expression:
        return self.front.current.tree

    @property
    def expression(self) -> Any:
        """The kernel as a SymPy expression in r. It holds up to the `cutoff`."""
        return to_sympy(self.tree)

    @property
    def cutoff(self) -> float | None:
        """The distance beyond which the kernel is zero: the one found in the data, or else the one given."""
        return self._cutoff(self.front.current)

    @property
    def interacts(self) -> bool:
        return self.tree != Number(0.0)

    @property
    def constant_names(self) -> list[str]:
        fitted = index_constants([self.tree])[1]
        return [constant.name or f"c{index + 1}" for index, constant in enumerate(fitted)]

    @property
    def constants(self) -> pd.DataFrame:
        """The formula's fitted constants from left to right, then the other parameters as refitted."""
        others = self.law.constants(self.flat, self.flat_errors)
        rows = [
            *zip(self.constant_names, constants(self.tree), self.errors, strict=True),
            *others.itertuples(index=False),
        ]
        return pd.DataFrame(rows, columns=others.columns)

    @property
    def candidates(self) -> pd.DataFrame:
        """Every refitted form, best first. `plausible` marks those that fit as well as the best."""
        weights = posterior_weights([form.cost for form in self.forms])
        return pd.DataFrame(
            {
                "formula": self._text(form),
                "expression": to_sympy(form.tree),
                "complexity": complexity(form.tree),
                "misfit": form.misfit,
                "weight": weight,
                "plausible": form in (self.front.current, *self.rivals),
                "engine": form.engine,
            }
            for form, weight in zip(self.forms, weights, strict=True)
        )

    @property
    def rivals(self) -> list[Form]:
        others = (form for form in self.forms[1:] if form not in self._favoured)
        return [form for form in others if form.misfit < AS_GOOD and form.cost < PATCHED]

    @property
    def _favoured(self) -> list[Form]:
        """The forms beside which the data rules the first out, as it can one that the user chose."""
        return [form for form in self.forms[1:] if form.misfit < -AS_GOOD and form.cost < -PATCHED]

    @property
    def force(self) -> Any:
        """The pair force at unit strength, −r φ(r) / N, as a SymPy expression. Positive repels."""
        import sympy

        self._require_distance()
        divisor = self.law.mean_divisor
        return sympy.expand_mul(
            -sympy.Symbol("r") * self.expression / (round(divisor) if divisor % 1 == 0 else divisor)
        )

    @property
    def potential(self) -> Any:
        """The pair potential U, with force = −dU/dr, as a SymPy expression."""
        return symbolic_potential(self.force, self._span[1])

    def __call__(self, r: ArrayLike) -> Array:
        distance = np.asarray(r, dtype=float)
        return np.where(distance < (self.cutoff or np.inf), evaluate(self.tree, {"r": distance}), 0.0)

    def simulate(
        self, x0: ArrayLike, v0: ArrayLike | None, t: ArrayLike, *, ids: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """Like `InteractionGP.simulate`, with this formula in place of its kernel."""
        x, v, times = checked_start(x0, v0, t, self.law.dimensions)
        kernels = mean_kernels(self.law) | {self.kernel: self}
        return learned_system(self.law, kernels, self.flat, x, ids).simulate(x, v, times)

    def refine(
        self,
        *,
        candidate: int | None = None,
        form: str | None = None,
        fix: Mapping[str, float] | None = None,
        seconds: float | None = None,
        engine: str = "auto",
    ) -> "Formula":
        """Return a new formula after one of these actions, refitted together with the force's parameters.

        Args:
            candidate: Choose this row of `candidates`.
            form: Impose a formula in r, such as "a*exp(-r/b)/r".
            fix: Hold some of the formula's own `constants` at these values.
            seconds: Search for about this much longer, with `engine`.
        """
        given = {"candidate": candidate, "form": form, "fix": fix, "seconds": seconds}
        step: Step = {name: value for name, value in given.items() if value is not None}
        action = action_of(step, ACTIONS)
        scorer, cutoff = KernelScorer(self.law, self.kernel), self.front.current.cutoff
        fits = list(map(scorer.rescore, self.forms))
        if action == "candidate":
            step["candidate"] = checked_candidate(candidate, len(fits))
            best = first_valid(scorer, [fits[step["candidate"]]])
        elif action == "form":
            best = fit_typed_form(scorer, step["form"], cutoff)
        elif action == "fix":
            step["fix"] = checked_values(fix)
            # The constants that stay free keep their names.
            named = list(map(Constant, constants(self.tree).tolist(), self.constant_names))
            tree = fix_constants(replace_constants([self.tree], named), step["fix"])[0]
            best = first_valid(scorer, [scorer.refit(tree, "user", cutoff)])
        else:
            step = {"seconds": checked_seconds(seconds), "engine": engine}
            fits += search_longer(scorer, step["seconds"], engine, len(self.steps) + 1, EFFORTS[self.effort])
            best = min(fits, key=lambda fit: fit.cost)
        return _formula(scorer, self.front.after(step, scorer.rank(best, fits)), best, self.effort)

    def to_lammps(self, path: str | os.PathLike[str] | None = None, keyword: str = "EQDISC") -> str:
        """Return the text for LAMMPS's `pair_style table`, and write it if there is a path."""
        self._require_distance()
        text = lammps_table(
            lambda r: -r * evaluate(self.tree, {"r": r}) / self.law.mean_divisor, *self._span, keyword
        )
        if path is not None:
            storage.write_text(path, text)
        return text

    def digits(self, constant: Constant) -> int:
        """Return how many digits of one of the best form's constants the data supports."""
        errors = dict(zip(np.abs(constants(self.tree)), self.errors, strict=True))
        error = errors.get(abs(constant.value), abs(constant.value) / 100)
        return int(np.clip(math.ceil(math.log10(max(abs(constant.value) / (error or 1e-300), 1))) + 1, 2, 8))

    def __repr__(self) -> str:
        name = self.law.kernel_name(self.kernel)
        if not self.interacts:
            lines = [f"{name} = 0" if self.law.acts(self.kernel) else f"{name} = 0  (no interaction found)"]
        else:
            lines = [f"{name} = {self._text(self.front.current)}"]
            if self.rivals:
                lines += ["The data cannot tell it from:", *(f"  {self._text(f)}" for f in self.rivals[:5])]
        for form in self._favoured[:1]:
            lines += [f"This fits {-form.misfit:,.0f} nats better:", f"  {self._text(form)}"]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        right = Typesetter(MATHML, self.digits).typeset(self.tree)
        left = MATHML.name(self.law.kernel_name(self.kernel)) + MATHML.sign % "="
        within = f" for r &lt; {self.cutoff:g}" if self.cutoff and self.interacts else ""
        tables = self.constants, self.candidates.drop(columns="expression").head()
        equation = f'<p><math displaystyle="true">{left}{right}</math>{within}</p>'
        return equation + "".join(table.to_html() for table in tables)

    def _cutoff(self, form: Form) -> float | None:
        reach = self.law.structure.reach(self.kernel)
        return form.cutoff or (reach if reach < math.inf else None)

    def _text(self, form: Form) -> str:
        text, cutoff = to_text(form.tree, self.digits), self._cutoff(form)
        return f"{text}  for r < {cutoff:g}, else 0" if cutoff and self.interacts else text

    @property
    def _span(self) -> tuple[float, float]:
        low, high = self.law.span(self.kernel)
        return low, self.cutoff or high

    def _require_distance(self) -> None:
        if self.law.kernel_kind(self.kernel) != DISTANCE:
            raise InputError(
                "An alignment kernel has no pair force or potential. Distil the distance kernel."
            )


def distil(law: Law, kernel: int, engines: Sequence[Engine], seed: int, effort: str) -> Formula:
    """Return the formula of least description length, which is zero if the kernel has no support."""
    scorer = KernelScorer(law, kernel)
    fits = search_forms(scorer, engines, seed, EFFORTS[effort])
    best = min(fits, key=lambda fit: fit.cost)
    return _formula(scorer, Front(scorer.rank(best, fits)), best, effort)


def piecewise(formula: Formula) -> Any:
    """Return the kernel as a SymPy expression that is also right beyond its cutoff."""
    import sympy

    if not (formula.cutoff and formula.interacts):
        return formula.expression
    return sympy.Piecewise((formula.expression, sympy.Symbol("r") < formula.cutoff), (0.0, True))


def _formula(scorer: KernelScorer, front: Front[Form], best: FormFit, effort: str) -> Formula:
    """Return the result, with the law's other parameters refitted beside its best form."""
    flat, flat_errors = scorer.flat_parameters(best)
    return Formula(scorer.law, scorer.kernel, front, best.fit.standard_errors, flat, flat_errors, effort)
