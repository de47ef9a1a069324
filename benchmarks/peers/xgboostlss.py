"""XGBoostLSS, stopped early on a tenth of the rows. Depth 2 scored best of 2 to 4. XGBoost does yes or no."""

from functools import partial

import numpy as np
import xgboost
from xgboostlss.distributions.Beta import Beta
from xgboostlss.distributions.Gamma import Gamma
from xgboostlss.distributions.Gaussian import Gaussian
from xgboostlss.distributions.NegativeBinomial import NegativeBinomial
from xgboostlss.distributions.Poisson import Poisson
from xgboostlss.distributions.StudentT import StudentT
from xgboostlss.model import XGBoostLSS

_SETTINGS = {"eta": 0.1, "max_depth": 2, "min_child_weight": 20, "max_delta_step": 1, "nthread": 1}
_NORMAL = Gaussian, lambda p: [p["loc"], np.log(p["scale"])]
# Each family's distribution, and the way from its parameters to our latents.
_FAMILIES = {
    "student-t": (StudentT, lambda p: [p["loc"], np.log(p["scale"]), np.log(p["df"] - 1)]),
    "gamma": (Gamma, lambda p: np.log([p.concentration / p.rate, p.concentration])),
    "poisson": (partial(Poisson, response_fn="exp"), lambda p: np.log([p.rate])),
    "log-link-gaussian": (Gaussian, lambda p: np.log([p["loc"].clip(1e-9), p["scale"]])),
    "beta": (
        Beta,
        lambda p: np.log([p.concentration1 / p.concentration0, p.concentration1 + p.concentration0]),
    ),
    "negative-binomial": (
        NegativeBinomial,
        lambda p: np.log([p.total_count * p.probs / (1 - p.probs), 1 / p.total_count]),
    ),
}


def fit(task):
    held = np.random.default_rng(0).random(len(task.y)) < 0.1
    train, check = (xgboost.DMatrix(task.x[rows], task.y[rows]) for rows in (~held, held))
    stopping = {
        "evals": [(train, "train"), (check, "check")],
        "early_stopping_rounds": 20,
        "verbose_eval": False,
    }
    if task.family == "bernoulli":
        trees = xgboost.train({**_SETTINGS, "objective": "binary:logistic"}, train, 2000, **stopping)
        return lambda new: trees.predict(xgboost.DMatrix(new), output_margin=True)
    distribution, latents = _FAMILIES.get(task.family, _NORMAL)
    model = XGBoostLSS(distribution())
    model.train(dict(_SETTINGS), train, 2000, **stopping)
    return lambda new: latents(model.predict(xgboost.DMatrix(new), pred_type="parameters", n_samples=1))
