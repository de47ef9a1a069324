"""Dimensional analysis, as one transform and its inverse.

1. `system`: units as powers of the base dimensions, and a table's similar systems of other sizes.
2. `groups`: Buckingham's dimensionless groups, and the product of inputs that sets the target's size.
3. `scaling`: one latent as shift + gain × a function of the groups, and such a formula in the columns.
4. `consistency`: whether a function, or the data, is the same in a similar system.
5. `transform`: all of these for one table and a likelihood. Without units it is the identity.
6. `views`: other choices of groups, for a search for one formula.

Apart from these, `conversion` brings a new table into the units of training.
"""
