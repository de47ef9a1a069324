"""Choose the kernel's terms, their hyperparameters and the likelihood.

1. `evidence`: a term's log evidence as a function of its hyperparameters, and the penalty that it must beat.
2. `screening`: a shortlist of terms, by score tests on the residuals.
3. `waves`: a shortlist of waves, by the periodogram of the residuals.
4. `stepwise`: stepwise selection among the shortlist and the present terms.
5. `dense`: a kernel over all subsets of the inputs, for when selection grows crowded.
6. `serial`: the terms and the bands again, where the errors are alike along the rows.
7. `training`: rounds of screening, selecting and solving.
8. `likelihoods`: the choice of the likelihood, by cross-validation.
"""
