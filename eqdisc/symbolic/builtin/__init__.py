"""The engine that needs no Julia: a quality–diversity search over forms, with a compiled inner loop.

- `problem`: the target in columns of size near 1. `spelling` leads back to the user's units.
- `sketch`: many noisy rows as a few precise points.
- `grammar`, `normal_form`: the prior as tables, and the one program of each form.
- `seeds`, `mutation`, `edits`, `exponents`: what proposes forms. `atoms` has the libraries of the edits.
- `offspring`: makes and fits a generation, on all cores.
- `archive`: keeps the best form of each length and kind, and draws parents.
- `evolution`: the loop over those. `search` runs it in stages, and ends it.
"""

from eqdisc.symbolic.builtin.search import BuiltinEngine

__all__ = ["BuiltinEngine"]
