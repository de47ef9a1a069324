"""InterpretML's Explainable Boosting Machine: its defaults, or one bag in place of fourteen."""

import numpy as np
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

_LOG_LINKS = {
    "gamma": "gamma_deviance",
    "poisson": "poisson_deviance",
    "negative-binomial": "poisson_deviance",
}


def fit(task):
    settings = {"n_jobs": 1} | ({"outer_bags": 1} if task.variant == "one-bag" else {})
    if task.family == "bernoulli":
        return ExplainableBoostingClassifier(**settings).fit(task.x, task.y).decision_function
    objective = _LOG_LINKS.get(task.family, "pseudo_huber" if task.family == "student-t" else "rmse")
    model = ExplainableBoostingRegressor(objective=objective, **settings).fit(task.x, task.y)
    return lambda new: np.log(model.predict(new)) if task.family in _LOG_LINKS else model.predict(new)
