"""Formula trees, which every other package may use. Each module builds on those before it.

- `operators`: the functions that a formula may call, with their derivatives.
- `expression`: the tree, and its text.
- `constants`: reading and replacing a tree's fitted constants.
- `parsing`: from the user's text to a tree.
- `evaluation`: values and derivatives.
- `dimensions`: the units that the constants must have.
- `simplification`: rewrites that keep the values.
- `domain`: checks for poles, undefined values and operators.
- `length`: the prior over forms.
- `serialise`: JSON and SymPy.
- `export`: Python, C, Fortran and LaTeX.
"""
