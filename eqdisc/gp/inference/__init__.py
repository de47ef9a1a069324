"""Variational inference for a fixed kernel.

1. `rows`: the training rows on their axes' grids, in one piece or in parts.
2. `latent`: one latent function, with the Gaussian q of its weights.
3. `solver`: natural-gradient ascent of the ELBO.
4. `irls`: the likelihood near a fit as a weighted least-squares problem, in which terms can be chosen.
5. `serial`: the same by generalised least squares, for errors that are alike along the rows.
6. `posterior`: predictions.

`matrices` has the Gram matrix and the Cholesky factor that they share.
"""
