"""Symbolic regression: a curve or surface with its uncertainty goes in, ranked formulas come out.

- `stepwise`: the search that chooses the terms of a sum, and `library`, the terms that it chooses from.
- `fitting`: the constants of a given formula. `multistart` needs no starting values for them.
- `engine`: a search's target, its candidates, and what an engine provides. `builtin` and `pysr` are engines.
- `search`: opening the engines, and sharing a budget among them.
- `catalogue`, `named`: the named models, and their fit.
- `effort`: how far a search goes.
- `evidence`: whether a formula is good enough, and which candidates go on.
- `front`: Pareto fronts of candidates, and a user's refinements.
"""
