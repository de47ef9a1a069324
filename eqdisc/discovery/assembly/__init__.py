"""From the components' formulas to a front of whole equations. `distillation` runs the stages.

1. `additive`: sums of terms, or for data with no short law an `approximation` whose terms pass the check of
   `extrapolation`. Under units the sums are `dimensionless`.
2. `reparameterisation`: the same parameters on other scales.
3. `joint`: the centre as one formula of all its inputs.
4. `noise`: the family and the spread about that centre.
5. `serial`: all of them weighed again, where the errors are alike along the rows.
6. `equivalence`: which of the equations are one form.
7. `final_fit`: the chosen equation on the full data, and the front as it is reported.
"""
