"""Which rows an equation is fitted to. Suspects sit out the search, and return unless they would spoil it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eqdisc.data import SampledTable, Schema
from eqdisc.data.omissions import Gaps, Omission, Omissions, Outlier, is_kept, without
from eqdisc.data.sizes import MIN_ROWS
from eqdisc.discovery.equation import Equation
from eqdisc.discovery.fitting.fitted import FittedEquation
from eqdisc.discovery.validation.gaps import harmful_gaps, predictor, sources_of, with_imputations
from eqdisc.discovery.validation.outliers import Agreement, agreements, gross_errors, sole_supports
from eqdisc.discovery.validation.splits import RowScheme, Split, carry_split, choose_split
from eqdisc.likelihoods import Likelihood

# Fits that look for spoilers. One bad row can hide a lesser one, but seldom a third.
MAX_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class UsedRows:
    """A `whole` table, what is omitted from it, and how the rest is split by `discover`'s arguments."""

    whole: SampledTable
    validation: str | None
    seed: int
    omissions: Omissions = Omissions()  # noqa: RUF009
    row_scheme: RowScheme = "auto"

    @cached_property
    def table(self) -> SampledTable:
        dropped = self.omissions.dropped
        return without(self.whole, dropped).noting(*(rule.note(self.whole) for rule in dropped))

    @cached_property
    def split(self) -> Split:
        """That of the complete rows which the search saw. It is the same with any outliers as without."""
        omitted = *self.omissions.dropped, *self.omissions.restored
        gaps, sample = [rule for rule in omitted if isinstance(rule, Gaps)], self.whole.sample
        complete = sample.take(is_kept(gaps, sample)) if gaps else sample
        split = choose_split(complete, self.validation, self.seed, self.row_scheme)
        return carry_split(split, complete, self.table.sample) if omitted else split

    def without(self, suspects: Iterable[Omission]) -> "UsedRows":
        """Leave out each suspect that leaves enough to fit. If none does, return this very object."""
        dropped, sample = self.omissions.dropped, self.whole.sample
        for suspect in suspects:
            before, kept = is_kept(dropped, sample), is_kept([*dropped, suspect], sample)
            if MIN_ROWS <= kept.sum() < before.sum() and np.ptp(sample.y[kept]) > 0:
                dropped += (suspect,)
        return self if dropped is self.omissions.dropped else replace(self, omissions=Omissions(dropped))

    def without_spoilers(self, fitted: FittedEquation, schema: Schema) -> "UsedRows":
        """Leave out the gaps that an equation cannot bear, or if there are none, the rows that bent it."""
        equation, sample = fitted.predictor, self.table.sample
        complete = self.without(harmful_gaps(predictor(equation, schema), schema, equation.inputs, sample))
        # Priors tie constants together, so a row's leverage among free ones says nothing.
        if complete is not self or fitted.problem.constrained:
            return complete
        return self.without(gross_errors(fitted, schema, sample) or sole_supports(fitted, schema, sample))

    def imputing(self, equation: Equation, schema: Schema) -> Schema:
        """Return the schema with what the rows that were dropped for their gaps tell of those gaps."""
        names = {rule.name for rule in self.omissions.dropped if isinstance(rule, Gaps)}
        sample, predict = self.whole.sample, predictor(equation, schema)
        columns = (with_imputations(c, predict, sample) if c.name in names else c for c in schema.columns)
        return replace(schema, columns=tuple(columns))

    def with_telling(self, fitted: FittedEquation, schema: Schema) -> "UsedRows":
        """Take back the suspects that may know more than the equation, and so call for another search."""
        if not (telling := self._judged(Agreement.TELLING, fitted, schema)):
            return self
        return replace(
            self, omissions=Omissions(tuple(r for r in self.omissions.dropped if r not in telling))
        )

    def restore(self, fitted: FittedEquation, schema: Schema, families: Sequence[Likelihood]) -> "UsedRows":
        """Take back the rows that lie on an equation, and those whose gaps are in inputs that it lacks."""
        suspects, sample = self.omissions.dropped, self.whole.sample
        dropped: list[Omission] = [
            *self._needed_gaps(fitted, schema),
            *self._judged(Agreement.OFF, fitted, schema),
        ]
        for rule in suspects:
            y = sample.y[rule.marks(sample)]
            if rule not in dropped and not all(family.supports(y).all() for family in families):
                dropped.append(rule)
        restored = tuple(rule for rule in suspects if rule not in dropped)
        return replace(self, omissions=Omissions(tuple(dropped), restored)) if restored else self

    def _needed_gaps(self, fitted: FittedEquation, schema: Schema) -> list[Gaps]:
        needed = sources_of(schema, fitted.equation.inputs)
        return [rule for rule in self.omissions.dropped if isinstance(rule, Gaps) and rule.name in needed]

    def _judged(self, agreement: Agreement, fitted: FittedEquation, schema: Schema) -> list[Outlier]:
        if not (outliers := [rule for rule in self.omissions.dropped if isinstance(rule, Outlier)]):
            return []
        complete = self.whole.sample.subset(is_kept(self._needed_gaps(fitted, schema), self.whole.sample))
        verdicts = agreements(fitted, schema, complete, outliers)
        return [rule for rule, verdict in zip(outliers, verdicts, strict=True) if verdict is agreement]
