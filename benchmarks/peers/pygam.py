"""pyGAM, with a spline for each input. It cannot search for pairs, so it is told the true ones."""

from functools import reduce
from operator import add

from pygam import GAM, s, te

_FAMILIES = {
    "bernoulli": ("binomial", "logit"),
    "gamma": ("gamma", "log"),
    "poisson": ("poisson", "log"),
    "negative-binomial": ("poisson", "log"),
}


def fit(task):
    distribution, link = _FAMILIES.get(task.family, ("normal", "identity"))
    terms = [s(j, n_splines=10) for j in range(task.x.shape[1])] + [te(*p, n_splines=6) for p in task.pairs]
    model = GAM(reduce(add, terms), distribution=distribution, link=link).fit(task.x, task.y)
    return lambda new: model.link.link(model.predict_mu(new), model.distribution)
