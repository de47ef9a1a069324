"""Fitting the constants of given formulas.

- `least_squares`: Levenberg–Marquardt on any loss, from given starting values.
- `elementary`, `compiled`, `programs`: the same for sums of squares, compiled, on formulas as programs.
- `occam`: the prior over constants, and what integrating over it costs.
- `snapping`: dropping idle terms, and fixing constants at simple values.
- `penalties`, `constrained`: fitting under the constraints of priors.
"""
