"""Fitting an equation: the `rows`, the `problem` that they set, and the `fitted` equation.

For errors that are not independent, `dispersion` has the worth of a row, `copula` the loss of rows in
sequence, and `sandwich` their standard errors.
"""
