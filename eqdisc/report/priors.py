"""The report's section on priors."""

from collections.abc import Sequence

from markupsafe import Markup

from eqdisc.priors.verdicts import Verdict, as_table
from eqdisc.report import page


def priors_section(verdicts: Sequence[Verdict]) -> list[Markup]:
    """Return how each prior was checked, after a warning for any that the data contradicts."""
    if not verdicts:
        return []
    table = (
        as_table(verdicts)
        .drop(columns=["contradicted", "notes"])
        .rename(columns={"gp": "GP", "evidence": "nats against"})
    )
    table["learned"] = [", ".join(one.learned_texts) for one in verdicts]
    warnings = (page.paragraph(one.warning) for one in verdicts if one.contradicted)
    notes = [page.bullets(one.notes) for one in verdicts if one.notes]
    return [page.section("Priors", *warnings, page.table(table.astype(object).fillna("")), *notes)]
